"""What all of tokenq's pages and routes in Flower share."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from flower.views import BaseHandler
from tornado import web

from tokenq_schemas.errors import ArchiveUnavailable, RedisUnavailable, TokenqError, UnknownModel
from tokenq_schemas.fleet import ModelStatus
from tokenq_worker.celery.flower import wording

if TYPE_CHECKING:
    from tokenq_worker.celery.flower.app import TokenqFlower


class Handler(BaseHandler):  # type: ignore[misc]
    """Asks for the password, reads the fleet, and gives each error's reason."""

    application: "TokenqFlower"
    fleet: list[ModelStatus]

    @web.authenticated
    async def prepare(self) -> None:
        self.fleet = await self.application.fleet()

    def get_template_namespace(self) -> dict[str, Any]:
        return {**super().get_template_namespace(), "say": wording}

    def log_exception(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if not isinstance(error, TokenqError):
            super().log_exception(kind, error, traceback)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details["exc_info"][1]
        if isinstance(error, TokenqError):
            self.set_status(404 if isinstance(error, UnknownModel) else 503)
            is_away = type(error) is RedisUnavailable
            self.write_reason(f"Redis is away. {error}" if is_away else str(error))
        elif isinstance(error, web.HTTPError) and status_code != 401:
            self.write_reason(error.get_message() or self._reason)
        else:
            BaseHandler.write_error(self, status_code, **details)

    def write_reason(self, reason: str) -> None:
        self.set_header("Content-Type", "text/plain; charset=UTF-8")
        self.finish(reason)

    async def look_up(self, job_id: str) -> None:
        """Finds a job from before Flower started, or beyond its history."""
        known = job_id in self.application.jobs.tasks
        with suppress(*[ArchiveUnavailable] * known):
            await self.application.catch_up([job_id])


class Page(Handler):
    def write_reason(self, reason: str) -> None:
        self.render("trouble.html", reason=reason)
