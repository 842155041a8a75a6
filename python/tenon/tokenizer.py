"""A model's tokenizer, with the commonest methods of those in transformers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

from tenon._json import to_json
from tenon._sessions import Session, text_model_of


class Encoding(dict[str, Any]):
    @property
    def input_ids(self) -> Any:
        return self["input_ids"]

    @property
    def attention_mask(self) -> Any:
        return self["attention_mask"]


def _list_of(ids: Any) -> list[int]:
    if isinstance(ids, list):
        return ids
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    return [ids] if isinstance(ids, int) else list(ids)


class Tokenizer:
    """What `get_tokenizer` returns, with the commonest methods of a tokenizer in transformers.

    For the rest, load its `name_or_path` with transformers. It keeps no engine alive.
    """

    def __init__(self, session: Session) -> None:
        self._text = text_model_of(session)
        self.name_or_path = self._text.folder()
        special = self.special_tokens_map = self._text.special_tokens()
        self.bos_token, self.bos_token_id = self._named(special.get("bos_token"))
        self.eos_token, self.eos_token_id = self._named(special.get("eos_token"))
        self.pad_token, self.pad_token_id = self._named(special.get("pad_token"))
        self.unk_token, self.unk_token_id = self._named(special.get("unk_token"))

    def _named(self, token: str | None) -> tuple[str | None, int | None]:
        return (token, self._text.token_id(token)) if token else (None, None)

    def __len__(self) -> int:
        return self._text.size()

    @property
    def vocab_size(self) -> int:
        """With the added tokens."""
        return len(self)

    @property
    def all_special_ids(self) -> list[int]:
        return [token for token in range(len(self)) if self._text.is_special(token)]

    def get_vocab(self) -> dict[str, int]:
        return {name: token for token in range(len(self)) if (name := self._text.token_name(token))}

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return self._text.encode([text], add_special_tokens)[0]

    def __call__(self, text: str | Sequence[str], add_special_tokens: bool = True) -> Encoding:
        if isinstance(text, str):
            ids = self.encode(text, add_special_tokens)
            return Encoding(input_ids=ids, attention_mask=[1] * len(ids))
        rows = self._text.encode(list(text), add_special_tokens)
        return Encoding(input_ids=rows, attention_mask=[[1] * len(row) for row in rows])

    def tokenize(self, text: str, add_special_tokens: bool = False) -> list[str]:
        return self.convert_ids_to_tokens(self.encode(text, add_special_tokens))

    def decode(self, token_ids: int | Iterable[int], skip_special_tokens: bool = False) -> str:
        return self.batch_decode([_list_of(token_ids)], skip_special_tokens)[0]

    def batch_decode(
        self, sequences: Iterable[Iterable[int]], skip_special_tokens: bool = False
    ) -> list[str]:
        return self._text.decode([_list_of(ids) for ids in sequences], skip_special_tokens)

    @overload
    def convert_ids_to_tokens(self, ids: int) -> str: ...
    @overload
    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]: ...
    def convert_ids_to_tokens(self, ids: int | Iterable[int]) -> str | list[str]:
        names = [self._text.token_name(token) for token in _list_of(ids)]
        return names if isinstance(ids, Iterable) else names[0]

    def convert_tokens_to_ids(self, tokens: str | Iterable[str]) -> Any:
        """An id or a list of them. A token that the vocabulary lacks gives `unk_token_id`."""
        if not isinstance(tokens, str):
            return [self.convert_tokens_to_ids(token) for token in tokens]
        found = self._text.token_id(tokens)
        return self.unk_token_id if found is None else found

    def apply_chat_template(
        self,
        conversation: Sequence[Any],
        *,
        tokenize: bool = True,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        chat_template: str | None = None,
        **variables: Any,
    ) -> Any:
        """Text or ids, or a list of either for several conversations. `variables` may hold `tools`."""
        for name in ("return_tensors", "return_dict", "padding", "truncation"):
            if variables.pop(name, None):
                raise TypeError(f"{name} is not supported; transformers can load {self.name_or_path}")
        variables["add_generation_prompt"] = add_generation_prompt

        def apply(messages: Any) -> str | list[int]:
            text = self._text.render(
                to_json(variables | {"messages": messages}), continue_final_message, chat_template
            )
            return self.encode(text, add_special_tokens=False) if tokenize else text

        if conversation and not isinstance(conversation[0], Mapping):
            return [apply(messages) for messages in conversation]
        return apply(conversation)
