"""Execution of API requests in the engine process."""

import logging
import time
from dataclasses import fields, replace
from http import HTTPStatus
from typing import Any

from detectors.errors import InputError
from detectors.events import Block, Event, Release
from detectors.selector import HostSelector
from ryu_app.messages import InheritedBlock
from ryu_app.store.event_state import convert_event_times
from ryu_app.workers.engine_service import EngineService
from ryu_app.workers.host_list import list_hosts
from ryu_app.workers.parameters import MAX_TOPOLOGY_HOSTS
from ryu_app.workers.requests import ActiveBlock, CommandResult, EngineReply, EngineRequest, Topology, Verdict
from ryu_app.workers.verdicts import find_suppression_reach, merge_verdicts, rebuild_alert

log = logging.getLogger(__name__)


class PersistenceError(Exception):
    """A command took effect but was not saved. It must not be acknowledged, since a restart would undo it."""


class CommandHandler:
    """Executes operator commands on `service`. `EngineRequest.command` names one of the public methods."""

    def __init__(self, service: EngineService) -> None:
        self._service, self._engine, self._clock = service, service.engine, service.clock

    def handle_request(self, request: EngineRequest) -> EngineReply:
        """Execute `request` unless its deadline has passed. An exception becomes an HTTP error status."""
        if time.monotonic() > request.deadline:
            message = f"the deadline of command {request.command} passed before it could run"
            return EngineReply(request.id, message, HTTPStatus.GATEWAY_TIMEOUT)
        try:
            return EngineReply(request.id, getattr(self, request.command)(**request.arguments))
        except InputError as error:
            return EngineReply(request.id, str(error), HTTPStatus.BAD_REQUEST)
        except PersistenceError as error:
            message = f"the command took effect, but a restart would undo it: {error}"
            return EngineReply(request.id, message, HTTPStatus.INSUFFICIENT_STORAGE)
        except Exception:  # a failed request must not stop scoring
            log.exception("command %s failed", request.command)
            message = f"command {request.command} failed; see the controller's log"
            return EngineReply(request.id, message, HTTPStatus.INTERNAL_SERVER_ERROR)

    def list_blocks(self) -> list[ActiveBlock]:
        """Return the active blocks, newest first, with Unix times."""
        service, now = self._service, self._clock.to_unix(self._clock.get_time())
        return [
            ActiveBlock(
                **{field.name: getattr(block, field.name) for field in fields(Block)},
                seconds_left=max(block.until - now, 0),
                packets_dropped=service.activity.dropped_packets.get(block.id, 0),
                confirmed=block.id in service.installed_block_ids
                and block.rule.switch in service.topology.switches,
            )
            for block in reversed(service.store.blocks.values())
        ]

    def get_topology(self) -> Topology:
        """Return the switches, the links and up to `MAX_TOPOLOGY_HOSTS` hosts, preferring blocked ones."""
        hosts, host_count = list_hosts(self._engine, MAX_TOPOLOGY_HOSTS)
        topology = self._service.topology
        hosts.sort(key=lambda host: (host.switch, host.port, host.mac or "", host.ip or ""))
        return Topology(topology.switches, sorted(topology.links), hosts, host_count - len(hosts))

    def list_models(self) -> list[dict[str, Any]]:
        """Return the retained model versions, newest first."""
        return self._service.ensemble.list_versions()

    def block_host(self, selector: str, seconds: float) -> CommandResult:
        """Block the host or switch port that `selector` names, for `seconds` of real time."""
        engine_seconds = seconds * self._clock.speed
        return self._commit_events(self._engine.block_host(self._clock.get_time(), selector, engine_seconds))

    def unblock_host(self, selector: str | None) -> CommandResult:
        """Release the blocks that match `selector`, or all if it is None, also a previous controller's."""
        inherited_blocks = self._select_inherited_blocks(selector)
        try:
            events = self._engine.unblock_host(self._clock.get_time(), selector)
        except InputError:  # no block of this controller matches
            if not inherited_blocks:
                raise
            events = []
        for block in inherited_blocks:
            self._service.release_inherited_block(block)
        names = ", ".join(map(str, inherited_blocks))
        message = names and f"Lifted the previous controller's blocks of {names}."
        return replace(self._commit_events(events), message=message)

    def restore_block(self, block: Block) -> CommandResult:
        """Undo the release of `block`, whose times are Unix times."""
        block = convert_event_times(block, self._clock.from_unix)
        return self._commit_events(self._engine.restore_block(self._clock.get_time(), block))

    def apply_feedback(self, subject_id: int, is_attack: bool) -> CommandResult:
        """Apply the label `is_attack` to the alert, label query, block or incident `subject_id`."""
        store, now = self._service.store, self._clock.get_time()
        if not (subject := store.find_feedback_subject(subject_id)):
            raise InputError(f"there is no alert or question {subject_id}; `ryu-ids alerts` lists them")
        events = self._engine.apply_feedback(now, subject, is_attack)
        store.add_feedback(self._clock.to_unix(now), subject.id, is_attack)
        reach = find_suppression_reach(subject, self.list_suppressions())
        return self._commit_feedback(events, f"No longer reported or blocked: {reach}." if reach else "")

    def withdraw_feedback(self, subject_id: int) -> CommandResult:
        """Remove the verdict on `subject_id`, with its suppression and its training label."""
        store = self._service.store
        subject = store.find_feedback_subject(subject_id) or rebuild_alert(
            subject_id, self.list_suppressions()
        )
        if not subject or subject.id not in (verdict.id for verdict in self.list_verdicts()):
            raise InputError(f"there is no verdict on {subject_id}; `ryu-ids verdicts` lists them")
        events = self._engine.withdraw_feedback(self._clock.get_time(), subject)
        store.delete_feedback(subject.id)
        return self._commit_feedback(events, f"Withdrew the verdict on {subject.id}.")

    def list_verdicts(self) -> list[Verdict]:
        """Return the operator's verdicts, newest first, including those whose alert is no longer stored."""
        return merge_verdicts(self._service.store.list_feedback(), self.list_suppressions())

    def list_suppressions(self) -> list[dict[str, Any]]:
        """Return the traffic that false-alarm verdicts suppress."""
        return self._engine.list_suppressions()

    def get_baseline(self, host: str | None = None) -> dict[str, Any]:
        """Return what has been learned of the site or of `host`, with Unix times, and the warm-up."""
        baseline = self._engine.describe_baseline(self._clock.get_time(), host)
        for row in (*baseline["hosts"], *baseline.get("uses", ())):
            row.update(
                {key: self._clock.to_unix(row[key]) for key in ("first_seen", "last_seen") if key in row}
            )
        window_seconds = self._service.options.anomaly_window
        return baseline | {"warmup": self._engine.anomaly_path.get_status(), "window_seconds": window_seconds}

    def undo_model_update(self, version_number: int) -> list[dict[str, Any]]:
        """Activate the predecessor of the update `version_number`, and return the retained versions."""
        versions = self.list_models()
        update = next((row for row in versions if row["version"] == version_number > 0), None)
        if not update:
            raise InputError(f"no update {version_number} is stored; `ryu-ids models` lists them")
        numbers = (row["version"] for row in versions if row["detector"] == update["detector"])
        return self.roll_back_model(
            max(number for number in numbers if number < version_number), update["detector"]
        )

    def roll_back_model(self, version_number: int | None, detector_name: str | None) -> list[dict[str, Any]]:
        """Activate version `version_number` of `detector_name`, and return the retained versions.

        Without `version_number`, undo the latest active update. Without `detector_name`, consider all.
        """
        self._service.ensemble.registry.roll_back(version_number, detector_name)
        if not self._service.ensemble.save_checkpoint():
            raise PersistenceError("cannot save the model checkpoint")
        return self.list_models()

    def _select_inherited_blocks(self, selector: str | None) -> list[InheritedBlock]:
        blocks = list(self._service.topology.inherited_blocks)
        if selector is None or selector.isdecimal():  # an id is one of this controller's
            return [] if selector else blocks
        hosts, parsed = self._engine.baseline.hosts, HostSelector([selector])

        def is_selected(block: InheritedBlock) -> bool:
            ips = [block.ip] if block.ip else [host.ip for host in hosts.list_bindings(block.mac)]
            has_selected_ip = any(parsed.matches_host(ip=ip) for ip in ips)
            return has_selected_ip or parsed.matches_host(switch_port=block.switch_port, mac=block.mac)

        return list(filter(is_selected, blocks))

    def _commit_feedback(self, events: list[Event], message: str) -> CommandResult:
        is_checkpoint_saved = self._service.ensemble.save_checkpoint()
        result = self._commit_events(events)
        if not is_checkpoint_saved:
            raise PersistenceError("cannot save the model checkpoint")
        return replace(result, message=message)

    def _commit_events(self, events: list[Event]) -> CommandResult:
        self._service.snapshots.store_snapshot()
        if not self._service.publish_events(events, durable=True):
            raise PersistenceError(self._service.store.write_error)
        events = [convert_event_times(event, self._clock.to_unix) for event in events]
        return CommandResult(
            blocked=[event for event in events if isinstance(event, Block)],
            released=[event.block for event in events if isinstance(event, Release)],
        )
