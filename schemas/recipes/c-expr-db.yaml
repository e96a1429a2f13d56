# The compound challenge's videos, with its list of frames as --labels.
faces.size: 112
labels.format: c_expr_db
