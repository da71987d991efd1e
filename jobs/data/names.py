"""The usual names of columns, likeliest first, and folded as `rows.fold_name` does."""

import re

from .rows import fold_name


def folded(names: str) -> tuple[str, ...]:
    return tuple(map(fold_name, names.split()))


QUESTION = folded(
    "question problem question_text question_content problem_statement prompt complete_prompt "
    "instruct_prompt query messages conversations conversation instruction input inputs questions "
    "stem q 질문 문제 問題 質問 问题 题目 題目 frage pregunta вопрос text"
)
CHAT = folded("messages conversations conversation")
CONTEXT = folded("body context passage paragraph story article")
CONTEXT_IF_PROSE = folded(
    "contexts passages paragraphs document documents background scenario premise table excerpt "
    "context_text passage_text reading_passage dialogue dialog transcript 지문 본문 本文 文章 材料 "
    "kontext contexto contexte"
)
"""Under these names, a word or two is a category or a file's name."""
SYSTEM = folded("system_prompt system_message system_instruction system_msg sys_prompt system")
HISTORY = folded(
    "history chat_history conversation_history dialogue_history dialog_history message_history "
    "previous_turns prior_turns previous_messages"
)
GOLD = folded(
    "gold gold_answer ground_truth answer_number final_answer correct_answer expected_answer gt "
    "answer answer_key target targets reference reference_answer expected expected_output "
    "정답 답 答え 正解 解答 答案 antwort respuesta réponse ответ standard_answer gold_answers "
    "golden_answers possible_answers acceptable_answers"
)
GOLD_OF_QUESTIONS = folded("correct correct_option answer_index gold_label label answers solution")
"""Beside recorded samples, these names describe the samples instead."""
ID = folded("question_id qid problem_id unique_id id uid uuid task_id")
POSITION = folded("question_index question_idx problem_index problem_idx doc_id idx index")
"""These serve as ids only where nothing else tells which samples belong together."""
CHOICES = folded("choices options answer_choices endings 보기 선택지 選択肢 选项")
WRONG_CHOICE = re.compile(
    r"(?:(?:incorrect|wrong)(?:answer|option|choice)|distractor)(?:s|\d\d?|[a-j])?"
)
REASONING = folded("reasoning rationale solution explanation chain_of_thought cot")

TESTS = folded(
    "test tests test_list test_cases unit_tests test_code input_output private_tests "
    "private_test_cases hidden_tests"
)
PUBLIC_TESTS, PRIVATE_TESTS = folded("public_test_cases private_test_cases")
"""LiveCodeBench's two columns of tests, which grade together."""
TEST_SETUP = folded("test_imports test_setup_code")
ENTRY_POINT = folded("entry_point function_name fn_name func_name")
INPUTS = folded("inputs calls")
GIVES_AWAY = (
    *GOLD, *GOLD_OF_QUESTIONS, *TESTS,
    *folded("other_golds labels is_correct canonical_solution solutions challenge_test_list"),
    *folded("plus_input base_input generated_tests public_tests public_test_cases assertion"),
    *folded("graded_list pass@1"),
)  # fmt: skip
"""The columns that are hidden from a score that weighs a vote, since they give the answer away."""

SAMPLES = folded(
    "samples responses completions generations outputs texts predictions output_list code_list "
    "solutions"
)
SAMPLE = folded(
    "sample response completion generation generated_text model_output output text prediction "
    "model_outputs model_response model_responses code"
)
PROGRAM = folded("solution")
"""In a code job, this column holds the sample if no other does. Elsewhere it is a worked answer."""
TOKENS = folded("tokens generated_tokens completion_tokens output_tokens num_tokens lengths")
REWARDS = folded("rewards reward")
FINISH_REASON = folded("finish_reason finish_reasons truncated is_truncated was_truncated")
FINISH_REASON_IF_KNOWN = folded(
    "stop_reason stop_reasons done_reason cut_off hit_max_tokens hit_limit hit_token_limit "
    "finished is_finished"
)
"""These names have other uses too: vLLM's `stop_reason` is the stop string."""
FINISHED = folded("finished is_finished complete completed is_complete done")
"""Flags that are true for a whole sample."""
MODEL = folded(
    "model models model_name model_names model_id model_path model_name_or_path model_version "
    "generator llm engine checkpoint ckpt system 모델 モデル 模型 modell modelo"
)
SAMPLE_INDEX = folded("sample_index sample_idx")
