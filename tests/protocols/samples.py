import base64

from tests.simulator import Call, Reply

READ = Call("get_order", {"order_id": "1"})
CANCEL = Call("cancel_order", {"order_id": "1"})
REFUND = Call("refund", {"order_id": "1"})
CLOSE = Call("close_account")
LONG = "One two three four five six seven."
CHAT = {"conversation_id": "c"}

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)
PNG_DATA = base64.b64encode(PNG).decode()
PNG_URL = f"data:image/png;base64,{PNG_DATA}"
PDF_URL = f"data:application/pdf;base64,{base64.b64encode(b'%PDF-1.4 %%EOF').decode()}"


def breaking_off(go_on):
    """A reply that starts, and fails once the event is set."""
    return Reply(LONG, error=True, hold=go_on, hold_after=4)
