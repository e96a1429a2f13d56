"""The names of labels. Tables hold names, because datasets give the same integer different meanings."""

ABAW_EXPRESSIONS = ("neutral", "anger", "disgust", "fear", "happiness", "sadness", "surprise", "other")
"""Aff-Wild2's expressions, in the order of their ids."""

ABAW_COMPOUND = (
    "fearfully_surprised",
    "happily_surprised",
    "sadly_surprised",
    "disgustedly_surprised",
    "angrily_surprised",
    "sadly_fearful",
    "sadly_angry",
)
"""The compound challenge's expressions, in the order of their ids."""

ABAW_ACTION_UNITS = (1, 2, 4, 6, 7, 10, 12, 15, 23, 24, 25, 26)

ABAW_FORMATS = ("aff_wild2", "s_aff_wild2", "c_expr_db")  # the label formats of ABAW's own datasets

BASIC = (*ABAW_EXPRESSIONS, "contempt")
COMPOUND = (
    *ABAW_COMPOUND,
    "happily_disgusted",
    "sadly_disgusted",
    "fearfully_angry",
    "angrily_disgusted",
    "appalled",
    "awed",
)
EXPRESSIONS = (*BASIC, *COMPOUND)

USUAL_ACTION_UNITS = (1, 2, 4, 5, 6, 7, 9, 10, 11, 12, 14, 15, 17, 20, 23, 24, 25, 26)
"""Every labelled dataset has a column for these, and for any others that it codes."""

TAG_TASKS = ("scenes", "objects", "actions")
