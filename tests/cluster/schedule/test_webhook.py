import pytest

from manyvote.cluster.schedule.webhook import webhook_body
from manyvote.jobs.results.comparison.regression import describe

OUTCOME = {"tripped": True, "run": "b", "baseline": "a", "questions": 20, "gained": 0, "lost": 8}
OUTCOME |= {"gated": ["accuracy"], "marks": [], "notes": []}
OUTCOME |= {"metrics": {"accuracy": {"difference": -0.4, "p_value": 0.0078}}}
TEXT = describe(OUTCOME)


@pytest.mark.parametrize("host", ["hooks.slack.com", "alerts.example", "notdiscord.com"])
def test_slack_and_any_other_service_get_the_outcome_and_a_text(host):
    assert webhook_body(f"https://{host}/discord.com", OUTCOME) == OUTCOME | {"text": TEXT}


@pytest.mark.parametrize("host", ["discord.com", "ptb.discordapp.com"])
def test_discord_gets_content(host):
    assert webhook_body(f"https://{host}/api/webhooks/1/x", OUTCOME)["content"] == TEXT


def test_google_chat_gets_no_field_that_it_does_not_know():
    url = "https://chat.googleapis.com/v1/spaces/A/messages?key=k&token=t"
    assert webhook_body(url, OUTCOME) == {"text": TEXT}


@pytest.mark.parametrize(
    "host", ["prod-1.westus.logic.azure.com:443", "a.1b.environment.api.powerplatform.com"]
)
def test_teams_gets_an_adaptive_card(host):
    body = webhook_body(f"https://{host}/workflows/1/triggers/manual?sig=x", OUTCOME)
    (attachment,) = body["attachments"]
    assert (body["type"], attachment["content"]["type"]) == ("message", "AdaptiveCard")
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert [block["text"] for block in attachment["content"]["body"]] == [TEXT]
