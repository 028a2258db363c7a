import pytest

from app.core.tokens import estimate_tokens


@pytest.mark.parametrize(
    ("text", "counted"),
    [
        ("Cancel an order that has not been shipped yet, and refund it to the original payment method.", 20),
        ('{"order_id":"#W2378156","items":[{"price":272.33,"item_id":"4202497723"}],"status":"delivered"}', 50),
        ("Storniert eine Bestellung, solange sie noch nicht versandt wurde, und erstattet den Betrag.", 23),
        ("取消尚未发货的订单，并将款项退回原支付方式。", 17),
    ],
)
def test_the_estimate_is_a_little_above_a_real_count(text, counted):
    """The counts are those of SmolLM2's tokenizer for English and JSON, and of XLM-RoBERTa's for the others."""
    assert counted <= estimate_tokens(text) <= 2 * counted
    assert estimate_tokens(text.encode()) == estimate_tokens(text)


def test_any_text_has_an_estimate():
    assert estimate_tokens("") == 0
    assert min(map(estimate_tokens, (" ", "\ud800", b"\xff"))) >= 1
