"""A multimodal prompt has another number of placeholders than its images or videos fill."""

from collections.abc import Iterator

from shardcase.diagnosis.findings import Claim, Evidence, Weight
from shardcase.diagnosis.signs import Sign, claims

ORDER = 116

_UNCUT = (
    "Most often truncation cut the placeholders: raise the length limit (cutoff_len, max_length) "
    "or lower the resolution. Also check that each image or video has one tag in the text, and "
    "that the template and processor are this model's."
)
_SIGNS = (
    Sign(
        r"(?:Image|Video|Audio) features and \w+ tokens do not match"
        r"|Number of image(?:s| tokens).{0,60} (?:does not match|different from)",
        "The text has another number of media tokens than the encoder gave features.",
        _UNCUT,
    ),
    Sign(
        r"totalElements <= srcSize",
        "masked_scatter has more places than values, as when a prompt has more media tokens than "
        "the encoder gave features.",
        "Check that each tag in the text has its image or video, and that the template and "
        "processor are this model's.",
        Weight.POSSIBLE,
    ),
    Sign(
        r"number of (?:images|videos|audios) does not match the number of"
        r"|is less than the number of <\w+> tokens",
        "A row has another number of media files than tags in its text.",
        "Give each file exactly one tag, such as <image>.",
        Weight.CERTAIN,
    ),
    Sign(
        r"This model does not support (?P<media>image|video|audio) input",
        "The chosen template takes no {media}.",
        "Set `template` to the multimodal one of this model.",
        Weight.CERTAIN,
    ),
)


def examine(evidence: Evidence) -> Iterator[Claim]:
    return claims(evidence, _SIGNS)
