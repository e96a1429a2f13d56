"""Writing labels, splits and duplicates into a part, with each label on the right frame and face."""
