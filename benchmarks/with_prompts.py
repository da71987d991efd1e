"""The `manyvote` command, but a recorded question gets a prompt of 130 tokens, as a real one has.

`benchmarks.driver` runs it, so that the driver has as much to send as it does for a model.
"""

import runpy
from typing import Any

from manyvote.jobs.prompts import questions

ASKED, IDS = "word " * 80, list(range(1000, 1130))
recorded_columns = questions._recorded_columns


def with_prompt(*arguments: Any) -> dict[str, Any]:
    prompt = {"question": ASKED[:300], "messages": [{"role": "user", "content": ASKED}]}
    prompt |= {"prompt": ASKED + ASKED[:150], "prompt_token_ids": IDS}
    return recorded_columns(*arguments) | prompt


if __name__ == "__main__":
    questions._recorded_columns = with_prompt
    runpy.run_module("manyvote", run_name="__main__")
