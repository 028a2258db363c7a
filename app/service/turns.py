"""Starting, joining, following and cancelling turns."""

import re
import time
from dataclasses import dataclass

from app.agent.approvals import withdrawal
from app.agent.events import Place
from app.agent.journal import Journal, Journals
from app.agent.state import Conversation, Turn
from app.agent.views import turn_view
from app.catalog.catalog import Catalog
from app.catalog.offers import Offer
from app.core.definitions.agent import DEFAULT_AGENT, AgentDefinition
from app.core.entries import Entry, Limits, TurnResumed, TurnStarted
from app.core.errors import Conflict, Invalid, NotFound
from app.core.ids import digest, new_turn_id, random_id
from app.core.models import Models, ToolChoice
from app.core.principal import Principal
from app.core.requests import ChatRequest
from app.core.store import Store
from app.core.views import TurnView
from app.service.conversations import Conversations, busy, journal_name, latest_turn
from app.service.escalations import Escalations
from app.service.following import Following
from app.service.idempotency import Claim, first_claim
from app.service.workers import Job, Workers

CACHE_LIFE_SECONDS = 30 * 60
"""After this long no provider has the prompt cached, so moving to the current release costs nothing."""

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-([0-9a-f]{2})")


@dataclass(frozen=True, slots=True)
class Turns:
    store: Store
    journals: Journals
    workers: Workers
    catalog: Catalog
    models: Models
    default_model: str
    conversations: Conversations
    escalations: Escalations

    async def chat(
        self, principal: Principal, request: ChatRequest, idempotency_key: str | None, traceparent: str | None
    ) -> Following:
        self.workers.require_accepting()
        caller, conversation_id = principal.caller, request.conversation_id or f"conv_{random_id(16)}"
        name = journal_name(caller, conversation_id)
        turn_id, is_new = new_turn_id(name), request.conversation_id is None
        if idempotency_key is not None:
            claim = Claim(
                digest(request.model_dump(exclude={"stream"}, exclude_defaults=True)), conversation_id, turn_id
            )
            claim = await first_claim(self.store, caller, idempotency_key, claim)
            conversation_id, turn_id, is_new = claim.conversation_id, claim.turn_id, False
            name = journal_name(caller, conversation_id)
        for refusals in range(3):  # another round means that someone else appended in between
            journal = Journal(name) if is_new else await self.journals.take(name)
            job = None
            try:
                # What was refused may have been a resend of our own append, after another worker took the turn over.
                if (idempotency_key is not None or refusals) and (turn := journal.conversation.find_turn(turn_id)):
                    principal.require_agent(turn.started.agent)
                    if not (turn is journal.conversation.latest and turn.ended and turn.ended.status == "failed"):
                        return self.following(name, turn)
                    entries: list[Entry] = [TurnResumed(at=time.time(), cause="retry")]
                else:
                    entries = await self._opening(principal, request, journal, conversation_id, turn_id, traceparent)
                if job := await self.workers.start(journal, entries, stream=request.stream):
                    return self.following(name, job.turn, job)
            finally:
                if job is None:
                    self.journals.keep(journal)
            is_new = False
        raise busy()

    async def _opening(
        self,
        principal: Principal,
        request: ChatRequest,
        journal: Journal,
        conversation_id: str,
        turn_id: str,
        traceparent: str | None,
    ) -> list[Entry]:
        conversation, previous, now = journal.conversation, journal.conversation.latest, time.time()
        if previous is None and request.conversation_id is not None and principal.caller.user is None:
            raise NotFound("There is no such conversation. To choose its id yourself, name a user in Toolgate-User.")
        name, agent = self._agent(principal, request, previous)
        if previous and previous.is_running:
            raise busy()
        offer, choice = self._offer(name, conversation, request.refresh, now), request.choice
        self._check_choice(choice, agent, offer)
        started = TurnStarted(
            at=now,
            turn_id=turn_id,
            conversation_id=conversation_id,
            caller=principal.caller,
            message=request.message,
            agent=name,
            release=offer.release,
            prompt=offer.digest,
            limits=Limits(agent.deadline_seconds, agent.max_steps, agent.max_turn_tokens),
            traceparent=_continue_trace(traceparent),
            tool_choice=choice,
            parallel_tool_calls=request.parallel_tool_calls,
            notices=await self.escalations.notices(conversation.untold_escalations),
        )
        await self.conversations.touch(principal.caller, conversation_id, now)
        if previous and previous.paused:
            return [*withdrawal(previous, now, principal.acting_as, "superseded"), started]
        return [started]

    def _agent(self, principal: Principal, request: ChatRequest, previous: Turn | None) -> tuple[str, AgentDefinition]:
        name = previous.started.agent if previous else request.agent or DEFAULT_AGENT
        principal.require_agent(name)
        if request.agent not in (None, name):
            raise Conflict("A conversation keeps its first agent. Start another.", code="agent_mismatch")
        if (agent := self.catalog.live_agent(name)) is None:
            raise NotFound("There is no such agent.", code="unknown_agent")
        return name, agent

    def _offer(self, agent: str, conversation: Conversation, refresh: bool, now: float) -> Offer:
        offers, previous = self.catalog.offers, conversation.latest
        keeps_release = (
            previous is not None
            and not refresh
            and now - previous.entries[-1].at < CACHE_LIFE_SECONDS
            and offers.still_holds(agent, previous.started.release)
        )
        return offers.get(
            agent, previous.started.release if previous and keeps_release else self.catalog.history.release
        )

    def _check_choice(self, choice: ToolChoice, agent: AgentDefinition, offer: Offer) -> None:
        if not choice.is_forced:
            return
        if not any(choice.name in (None, tool.name) for tool in offer.prompt.tools):
            raise Invalid("tool_choice", "this conversation is offered no such tool")
        if agent.max_steps == 1:
            raise Invalid("tool_choice", "the agent's `max_steps` of 1 leaves no room for a call")
        if not self.models.can_be_forced(agent.model or self.default_model):
            raise Invalid("tool_choice", "the agent's model cannot be forced to call a tool; use `auto`")

    def following(self, name: str, turn: Turn, job: Job | None = None, *, already_seen: int = 0) -> Following:
        return Following(self.store, self.workers, name, turn, job, already_seen=already_seen)

    async def follow(self, principal: Principal, conversation_id: str, last_event_id: str | None) -> Following | None:
        """None if the caller has seen the end already."""
        name = journal_name(principal.caller, conversation_id)
        conversation = await self.journals.look(name)
        following = self.following(name, latest_turn(principal, conversation))
        if not last_event_id:
            return following
        place = Place.parse(last_event_id)
        if place is None or not 1 <= place.turn <= len(conversation.turns):
            raise Invalid("Last-Event-ID", "is not the id of an event of this conversation")
        turn = conversation.turns[place.turn - 1]
        if not place.is_end_of(turn):
            following.turn, following.place = turn, place
        elif turn is conversation.latest:
            return None
        return following

    async def cancel(self, principal: Principal, conversation_id: str) -> TurnView:
        """Answers once the turn has stopped. A write that was sent is awaited and recorded first."""
        name, turn_id = journal_name(principal.caller, conversation_id), None
        while True:
            journal = await self.journals.take(name)
            latest = latest_turn(principal, journal.conversation)
            turn = journal.conversation.find_turn(turn_id or latest.id) or latest
            turn_id = turn.id
            if turn.paused:
                await self.workers.close(journal, withdrawal(turn, time.time(), principal.acting_as, "cancelled"))
            self.journals.keep(journal)
            if turn.ended:
                return turn_view(turn)
            if turn.is_running:
                # The note is what counts, also for a worker that takes over. The signal only makes it quick.
                await self.store.interrupt(name, turn.id)
                self.workers.cancel_here(turn.id)
                await self.store.signal(f"cancel {turn.id}")
                await self.following(name, turn).stopped()


def _continue_trace(traceparent: str | None) -> str:
    match = _TRACEPARENT.fullmatch(traceparent) if traceparent else None
    return f"00-{match[1]}-{random_id(8)}-{match[2]}" if match else f"00-{random_id(16)}-{random_id(8)}-00"
