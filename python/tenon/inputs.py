"""The forms of a prompt."""

from typing import Any, TypedDict, Union

# "image", "video" or "audio", to one item or a list of them.
MultiModalDataDict = dict[str, Any]


class _PromptOptions(TypedDict, total=False):
    multi_modal_data: MultiModalDataDict
    mm_processor_kwargs: dict[str, Any]
    cache_salt: str


class TextPrompt(_PromptOptions):
    """A prompt's text, and its media.

    `multi_modal_data` maps each of these keys to one item or a list. Any item may be a file's bytes or a
    Path.

    - "image" takes a PIL image, or a uint8 array or tensor with 1 to 4 channels, last or first. LLaVA also
      takes normalised floats of [1, 3, height, width].
    - "video" takes a list of frames or an array of four dimensions, or either in a pair `(frames,
      metadata)`. Arrays hold uint8, or floats from 0 to 255.
    - "audio" takes `(samples, rate)`, or bare samples at 16 kHz, as floats, int16 or int32. Of two
      dimensions, the shorter is the channels.

    In `chat`, a part holds such an item under "image_pil", "image", "video" or "audio", and URL parts work
    too. For Whisper, `prompt` is the decoder's, such as "<|startoftranscript|>"; the form with
    `encoder_prompt` and `decoder_prompt` also works.
    """

    prompt: str


class TokensPrompt(_PromptOptions):
    """The same as TextPrompt, with token ids in place of text."""

    prompt_token_ids: list[int]


PromptType = Union[str, list[int], TextPrompt, TokensPrompt]
