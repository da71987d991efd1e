"""Worker extensions whose speculation is broken, as it may be on a device that it has never met."""

import itertools

from manyvote.workers.engines.vllm.cpu.old_runner import CpuExtension


class VerifiesWrongly(CpuExtension):
    def manyvote_start_drafting(self, numbers):
        super().manyvote_start_drafting(numbers)
        runner, verify = self.model_runner, self.model_runner.rejection_sampler

        def change_a_token(step, *call):
            output = verify(step, *call)
            output.sampled_token_ids[0, 0] = 97 + 98 - step.draft_token_ids[0].clamp(97, 98)
            return output

        runner.rejection_sampler = change_a_token


class CrashesLater(CpuExtension):
    def manyvote_start_drafting(self, numbers):
        super().manyvote_start_drafting(numbers)
        runner, steps = self.model_runner, itertools.count()
        propose = runner.propose_draft_token_ids

        def crash(*call):
            if len(runner.input_batch.req_ids) > 3 and next(steps) > 5:
                raise RuntimeError("an illegal memory access")
            return propose(*call)

        runner.propose_draft_token_ids = crash
