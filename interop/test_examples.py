"""The example servers under the official clients."""

import json

import pytest

from support import SESSION, STATELESS, example, play, results, text, uses, validator

pytestmark = pytest.mark.parametrize("revision", [SESSION, STATELESS])


@pytest.mark.parametrize("client", ["mcp2", "typescript"])
def test_the_support_desk_refunds_only_after_a_yes(client, revision):
    verdict = {"outcome": "refunded", "reply": "Sorry."}

    def resolve(form):
        replies = [
            uses(("read_ticket", {"id": "T-1"})),
            uses(("refund", {"order": "A-7", "cents": 1200})),
            form,
            text("It is done."),
            text(json.dumps(verdict)),
        ]
        return {"name": "resolve", "arguments": {"ticket": "T-1"}, "replies": replies}

    forms = [{"action": "decline"}, {"action": "accept", "content": {"approve": True}}]
    declined, accepted = play(client, [example("support_desk")], revision, [*map(resolve, forms)])
    assert results(declined["requests"][3]) == ["!This call was not approved."]
    assert results(accepted["requests"][3])[0].startswith("Refunded")
    assert accepted["result"]["structuredContent"] == verdict
    form = accepted["requests"][2]
    assert "untrusted text from: read_ticket" in form["message"]
    validator(revision, "ElicitRequestFormParams").validate(form)


def test_order_lookup(revision):
    order = {"orderId": "ORD-1042"}
    replies = [uses(("lookup_order", order)), text("It has shipped.")]
    call = {"name": "report_order", "arguments": order, "replies": replies}
    [outcome] = play("mcp2", [example("order_lookup")], revision, [call])
    assert outcome["requests"][0]["toolChoice"] == {"mode": "required"}
    assert results(outcome["requests"][1]) == ["shipped"]
    assert outcome["result"]["content"] == [replies[1]["content"]]


def test_a_policy_exception_is_filed_only_from_outside_the_loop(revision):
    case = {"caseId": "CASE-381"}
    draft = {**case, "scope": "a", "justification": "b", "controls": "c", "expiresInDays": 30}
    reply = uses(
        ("read_policy_section", {"sectionId": "POL-14"}),
        ("check_exception_fields", {**draft, "scope": ""}),
        ("file_policy_exception", draft),
    )
    file = {"name": "file_policy_exception", "arguments": draft}
    calls = [{"name": "draft_policy_exception", "arguments": case, "replies": [reply, text("{}")]}]
    drafted, filed, again = play(
        "mcp2", [example("policy_exception")], revision, [*calls, file, file]
    )
    section, faults, inner_filing = results(drafted["requests"][1])
    assert "90 days" in section
    assert faults == '{"faults":["scope is empty"]}'
    assert inner_filing.startswith("!There is no such tool")
    assert filed["result"]["content"][0]["text"] == "Filed."
    assert again["result"]["isError"]
