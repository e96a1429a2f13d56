# The official cropped_aligned tree, byte for byte. It needs no weights.
decode.sequences: true
faces.ready_made: true
labels.format: s_aff_wild2
