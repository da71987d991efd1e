"""A question as the model sees it: messages, their text, and its tokens."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..answer_format import STRUCTURED, WHOLE
from ..data.asked.choices import lettered
from ..data.asked.messages import Message, last_user_turn, tool_response
from ..data.code.problem import naming_sentence
from ..data.question import Example, Question
from ..errors import InputError
from ..spec import Job
from ..store.contents.images import in_parts, marked
from .chat_template import apply_template, uses_chat
from .forms import form_instruction
from .images import with_images
from .templates import fields_of, fill
from .tools import offer_of

_INSTRUCTIONS = {
    "cot": "Think step by step, then give {what} inside <finalanswer></finalanswer> tags.",
    "direct": "Reply with nothing but {what}, inside <finalanswer></finalanswer> tags.",
}
# A small model that is only offered the tool writes code in its reply, and makes up the output.
_USE_THE_TOOL = "Make a call to the python tool for any calculation, and wait for its result."
_ALL_THAT_APPLY = "the letters of all options that apply (one or more)"
_WHOLE_INSTRUCTIONS = {
    ("code", "cot"): "Think step by step, then give the whole solution in one ```python block.",
    ("code", "direct"): "Reply with nothing but the whole solution, in one ```python block.",
    ("free", "cot"): "",
    ("free", "direct"): "",
}


class Rendered(NamedTuple):
    messages: list[Message] | None
    """None for plain text. A prefill is a last, unfinished message from the assistant."""
    text: str | None
    """None where a server applies the chat template."""
    images: list[str] | None = None
    """The names of the images that the messages mark, in order."""


class Prompter:
    def __init__(
        self,
        job: Job,
        examples: Sequence[Example],
        tokenizer: Any,
        several_right: bool = False,
        has_processor: bool = False,
    ) -> None:
        self._has_processor = has_processor
        self._example_images = [name for each in examples for name in each.question.images]
        self._job, self._several_right = job, several_right
        self._spec, self._examples, self._tokenizer = job.prompt, examples, tokenizer
        given = job.prompt.examples
        self._count = len(examples) if isinstance(given, list) else given.count
        self._chat = uses_chat(job, tokenizer)
        self._continues = job.answers.kind == "code" and not self._chat
        """A base model is given the code alone, and goes on with it."""
        style = job.prompt.style
        self._instruction = _WHOLE_INSTRUCTIONS.get((job.answers.kind, style), _INSTRUCTIONS[style])
        self._instruction = form_instruction(job) or self._instruction
        if job.prompt.chat is True and not self._chat:
            raise InputError(
                f"{job.model} has no chat template, and prompt.chat is true. "
                "Set prompt.chat=false, or use an instruction-tuned model."
            )
        self._shown_roles: dict[str, bool] = {}
        self._offer = offer_of(job, tokenizer) if job.sampling.tools else None
        if self._offer and self._offer.functions and job.answers.kind not in WHOLE:
            self._instruction = f"{_USE_THE_TOOL} {self._instruction}"

    def render(self, questions: Sequence[Question]) -> list[Rendered]:
        worded, prefill = map(self._word, questions), self._spec.prefill or ""
        if not self._chat:
            return [Rendered(None, _plain(preamble, turns, prefill)) for preamble, turns in worded]
        chats = [self._with_system(system, turns) for (system, _), turns in worded]
        reply = [{"role": "assistant", "content": prefill}] if prefill else []
        shown = list(map(self._images_in, chats, questions))
        if self._tokenizer is None:
            return [Rendered(c + reply, None, own) for c, own in zip(chats, shown, strict=True)]
        rendered = []
        for chat, text, own in zip(chats, self._apply_template(chats, shown), shown, strict=True):
            is_for_server = own and not self._has_processor
            rendered.append(Rendered(chat + reply, None if is_for_server else text + prefill, own))
        return rendered

    def _images_in(self, chat: list[Message], question: Question) -> list[str] | None:
        if not (names := [*self._example_images, *question.images]):
            return None
        return marked((message["content"] for message in chat), names) or None

    def _word(self, question: Question) -> tuple[tuple[str, str], list[Message]]:
        """Return the preamble and the turns. The preamble is the system message and an instruction.

        The instruction is empty unless it goes before the turns, as it does in plain text.
        """
        spec, values = self._spec, self._values(question)
        conversation = self._conversation(question, values)
        own = (message["content"] for message in conversation if message["role"] == "system")
        system = (
            "\n\n".join(dict.fromkeys(own)) if spec.system is None else fill(spec.system, values)
        )
        if self._offer:
            system = "\n\n".join(filter(None, (system, self._offer.instruction)))
        turns = [
            message
            for example in self._examples_for(question)
            for message in (
                self._example_turn(example),
                {"role": "assistant", "content": example.reply},
            )
        ]
        asked = self._in_known_roles([m for m in conversation if m["role"] != "system"])
        asked = with_images(asked, question, system)
        if self._job.answers.kind == "code":
            self._name_function(question, system, asked)
        is_bare = self._chat or spec.user or question.messages or self._continues
        if is_bare and self._job.answers.has_form:
            self._state_form(system, asked)
        return (system, "" if is_bare else values["instruction"]), turns + asked

    def _example_turn(self, example: Example) -> Message:
        asked = self._ask(self._values(example.question), example.verbatim)
        return with_images([{"role": "user", "content": asked}], example.question)[0]

    def _values(self, question: Question) -> dict[str, str]:
        letters = _ALL_THAT_APPLY if self._several_right else "the right option's letter"
        what = letters if question.choices else "the final answer"
        return {
            **question.fields,
            "question": question.text or "",
            "choices": lettered(question.choices),
            "instruction": self._instruction
            if self._job.answers.kind in STRUCTURED
            else self._instruction.format(what=what),
        }

    def _examples_for(self, question: Question) -> list[Example]:
        others = [example for example in self._examples if not is_same(example.question, question)]
        return others[: self._count]

    def _ask(self, values: dict[str, str], verbatim: bool = False) -> str:
        if verbatim or (self._continues and not self._spec.user):
            return values["question"]
        if self._spec.user:
            return fill(self._spec.user, values)
        asked = "\n".join(filter(None, (values["question"], values["choices"])))
        if not self._chat:
            return f"Question: {asked}\nAnswer:"
        return "\n\n".join(filter(None, (asked, values["instruction"])))

    def _conversation(self, question: Question, values: dict[str, str]) -> list[Message]:
        if not question.messages:
            return [*question.earlier, {"role": "user", "content": self._ask(values)}]
        messages = question.turns
        last = last_user_turn(messages)
        if messages[-1]["role"] == "assistant" or last is None:  # the request needs its own turn
            request = "\n\n".join(filter(None, (values["choices"], values["instruction"])))
            asked = self._ask(values) if self._spec.user else request
            messages.append({"role": "user", "content": asked})
        elif self._spec.user:
            messages[last] = {"role": "user", "content": self._ask(values)}
        else:
            shown = "".join(message["content"] for message in messages)
            lacks_options = not all(option in shown for option in question.choices or ())
            options = f"\n{values['choices']}" if lacks_options else ""
            messages[last] = {"role": "user", "content": values["question"] + options}
        return messages

    def _state_form(self, system: str, turns: list[Message]) -> None:
        """Add the instruction where the prompt lacks it, since the model is held to its form."""
        shown = any(self._instruction in text for text in (system, *(t["content"] for t in turns)))
        if not shown and (last := last_user_turn(turns)) is not None:
            content = f"{turns[last]['content']}\n\n{self._instruction}"
            turns[last] = {**turns[last], "content": content}

    def _name_function(self, question: Question, system: str, turns: list[Message]) -> None:
        """Add the name of the function that the tests call, if the prompt never gives it."""
        shown = "\n".join([system, *(turn["content"] for turn in turns)])
        sentence = naming_sentence(json.loads(question.row_json or "{}"), shown, self._job.data)
        if sentence and (last := last_user_turn(turns)) is not None:
            content = turns[last]["content"]
            asked = question.text if question.text and question.text in content else content
            named = content.replace(asked, f"{asked}\n\n{sentence}", 1)
            turns[last] = {"role": "user", "content": named}

    def _in_known_roles(self, turns: list[Message]) -> list[Message]:
        """Turn a tool's result, and any turn that the template would drop, into a user's turn."""
        known: list[Message] = []
        for turn in turns:
            role, text = turn["role"], turn["content"]
            if role in ("user", "assistant") or (role != "tool" and self._shows_role(role)):
                known.append(turn)
                continue
            text = tool_response(text) if role == "tool" else f"{role}: {text}"
            if known and known[-1]["role"] == "user":
                text = f"{known.pop()['content']}\n{text}"
            known.append({"role": "user", "content": text})
        return known

    def _shows_role(self, role: str) -> bool:
        """Whether the chat template shows a message in this role."""
        if self._tokenizer is None or not self._chat:
            return role == "system"
        if role not in self._shown_roles:
            probe = [{"role": role, "content": "§§"}, {"role": "user", "content": "?"}]
            try:
                self._shown_roles[role] = "§§" in self._apply_template([probe])[0]
            except InputError:
                self._shown_roles[role] = False
        return self._shown_roles[role]

    def _with_system(self, system: str, turns: list[Message]) -> list[Message]:
        """Add the system message, in the first user message if the template has no such role."""
        if not system:
            return turns
        if self._shows_role("system"):
            return [{"role": "system", "content": system}, *turns]
        return [{**turns[0], "content": f"{system}\n\n{turns[0]['content']}"}, *turns[1:]]

    def _apply_template(
        self, chats: list[list[Any]], images: Sequence[list[str] | None] = (None,)
    ) -> list[str]:
        if self._has_processor:  # its template may take nothing but lists of parts
            chats = [
                [in_parts(message, own or (), lambda _: {"type": "image"}) for message in chat]
                for chat, own in zip(chats, images, strict=True)
            ]
        tools = self._offer.template_arguments if self._offer else {}
        return apply_template(self._tokenizer, self._spec, chats, tools)


def is_same(one: Question, other: Question) -> bool:
    same_options = sorted(one.choices or ()) == sorted(other.choices or ())
    same_images = one.images == other.images
    return (one.text, one.fields) == (other.text, other.fields) and same_options and same_images


def shows_choices(job: Job) -> bool:
    prompt = job.prompt
    return not prompt.user or "choices" in (*fields_of(prompt.system), *fields_of(prompt.user))


def _plain(preamble: Sequence[str], turns: list[Message], prefill: str) -> str:
    blocks = [text for text in preamble if text]
    for turn in turns:
        if turn["role"] == "assistant" and blocks:
            blocks[-1] = _continued(blocks[-1], turn["content"])
        else:
            blocks.append(turn["content"])
    return _continued("\n\n".join(blocks), prefill)


def _continued(text: str, reply: str) -> str:
    return f"{text} {reply}" if re.fullmatch(r"\S\S", text[-1:] + reply[:1]) else text + reply
