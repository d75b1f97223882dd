"""Named options that the command line offers and the model card records. Importing this loads no library."""

from typing import Literal

type Colour = Literal["as_stored", "srgb"]
"""A slide's ICC profile is either ignored or applied."""
type Stain = Literal["macenko", "reinhard"]
NOTICE = "For research; not for diagnosis."
"""A model has this notice unless its trainer gives another."""
H_AND_E, OTHER_STAIN = "H&E", "other"

type NoCall = Literal["unfamiliar", "tissue", "focus"]
NO_CALL_TEXT: dict[NoCall, str] = {
    "unfamiliar": "it is unlike the model's training data",
    "tissue": "it has too little or too much tissue for this model",
    "focus": "it has a small, confident focus",
}
