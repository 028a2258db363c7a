"""Images and PDF files in a user's message."""

from base64 import b64encode

import pytest

from app.core.models import ModelFailed
from app.core.transcript import Attachment, Reply, Step, Transcript, UserMessage
from tests.providers.wire import CLAUDE, GPT
from tests.simulator import Fail

PNG = Attachment("image/png", b64encode(b"\x89PNG...").decode())
PDF = Attachment("application/pdf", b64encode(b"%PDF-1.7").decode(), "invoice.pdf")


@pytest.mark.parametrize("model", [CLAUDE, GPT, "chat:gpt-6-sol"])
@pytest.mark.parametrize("text", ["What is this?", " "])
async def test_attachments_reach_the_model_and_are_replayed(talk, model, text):
    talk.transcript = Transcript([UserMessage(text, (PNG, PDF))])
    seen = await talk.goes_on(model, model)
    assert [(file.data, file.name) for file in seen.attachments] == [(b"\x89PNG...", None), (b"%PDF-1.7", PDF.name)]
    assert talk.extensions == [True]


async def test_fallback_gets_a_note_for_what_it_cannot_take(talk):
    talk.transcript = Transcript([UserMessage("", (PNG, PDF))])
    await talk.step(f"{CLAUDE} chat:local", Fail(402), "Hi.")
    seen = talk.sim.requests[-1]
    assert [file.media_type for file in seen.attachments] == ["image/png"]
    assert "application/pdf" in seen.user_texts[0]


async def test_model_that_turns_out_to_be_blind_gets_a_note(talk):
    talk.transcript = Transcript([UserMessage("Look.", (PNG,))])
    await talk.step("chat", Fail(400, message="qwen3 is not a multimodal model"), "Hi.")
    assert "image/png" in talk.sim.requests[-1].user_texts[0]


@pytest.mark.parametrize("media_type", ["image/png", "application/pdf"])
@pytest.mark.parametrize("model", [CLAUDE, GPT, "chat:gpt-6-sol"])
async def test_unreadable_file_is_refused_content(talk, model, media_type):
    talk.transcript.add(UserMessage("Look.", (Attachment(media_type, "AAAA"),)))
    with pytest.raises(ModelFailed) as caught:
        await talk.step(model, "Hi.")
    assert caught.value.code == "content_refused"
    talk.sim.refusals.pop()


async def test_earlier_file_that_another_model_refuses_does_not_block_the_conversation(talk, api):
    talk.transcript.add(UserMessage("Look.", (Attachment("image/png", "AAAA"),)))
    talk.transcript.add(Step(Reply(model="elsewhere:m", stop="end_turn", text="A cat.")))
    talk.transcript.add(UserMessage("Thanks."))
    assert "image/png" in (await talk.goes_on(api)).user_texts[1]
    talk.sim.refusals.pop()


async def test_rejection_that_mentions_an_image_is_no_refusal_without_one(talk):
    with pytest.raises(ModelFailed) as caught:
        await talk.step(CLAUDE, Fail(400, message="Invalid schema for function 'resize_image'"))
    assert caught.value.code == "model_rejected"
