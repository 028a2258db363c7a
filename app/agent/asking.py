"""One step with the model."""

import time
from dataclasses import dataclass

from app.agent.run import Run
from app.core.entries import ModelAsked, Problem
from app.core.models import ModelAttempt, ModelFailed, ModelRequest, Models, ToolChoice
from app.core.releases import Definitions
from app.telemetry.metrics import Metrics


@dataclass(frozen=True, slots=True)
class Asker:
    models: Models
    definitions: Definitions
    metrics: Metrics
    default_model: str

    async def ask(self, run: Run, tool_choice: ToolChoice) -> None:
        progress = _Progress(run, self.metrics)
        reply = problem = None
        try:
            request = self._request(run, tool_choice)
            reply = await run.unless_interrupted(self.models.ask(request, progress), run.turn.deadline - time.time())
        except ModelFailed as failed:
            problem = Problem(failed.code, failed.message, failed.retry_after)
        if reply and reply.text:
            progress.saw_text()
        run.draft = ""
        run.note(ModelAsked(at=time.time(), attempts=tuple(progress.attempts), reply=reply, problem=problem))
        if not (reply or problem):
            await run.flush()  # raises if the interruption was a lost lease

    def _request(self, run: Run, tool_choice: ToolChoice) -> ModelRequest:
        turn, started = run.turn, run.turn.started
        if (agent := self.definitions.live_agent(started.agent)) is None:
            raise ModelFailed("model_rejected", "The conversation's agent was deleted.")
        models = [agent.model or self.default_model, *agent.fallbacks]
        if turn.reply and turn.reply.model in models:
            models = models[models.index(turn.reply.model) :]
        return ModelRequest(
            models=models,
            prompt=self.definitions.prompt(started.agent, started.release),
            transcript=run.journal.conversation.transcript,
            deadline=turn.deadline,
            tool_choice=tool_choice,
            parallel_tool_calls=started.parallel_tool_calls,
            max_output_tokens=agent.max_output_tokens,
            stream=run.stream,
        )


class _Progress:
    __slots__ = ("_metrics", "_run", "attempts")

    def __init__(self, run: Run, metrics: Metrics) -> None:
        self._run = run
        self._metrics = metrics
        self.attempts: list[ModelAttempt] = []

    def text(self, delta: str) -> None:
        if not self._run.draft:
            self.saw_text()
        self._run.draft += delta
        self._run.wake()

    def reset(self) -> None:
        self._run.draft = ""
        self._run.wake()

    def attempted(self, attempt: ModelAttempt) -> None:
        self.attempts.append(attempt)
        if attempt.usage:
            self._metrics.usage(self._run.turn.started.agent, attempt.model.partition(":")[2], attempt.usage)

    def saw_text(self) -> None:
        if not self._run.has_spoken:
            self._run.has_spoken = True
            self._metrics.first_token(self._run.turn.started.agent).observe(time.monotonic() - self._run.began_at)
