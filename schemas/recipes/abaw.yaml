# Aff-Wild2's videos, with the annotation folder of any edition as --labels.
faces.size: 112
labels.format: aff_wild2
