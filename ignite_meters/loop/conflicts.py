"""Attachments that cannot work together."""

from collections.abc import Iterable

from ignite_meters.loop.schedule import WITH_PARENT, Attachment, Schedule, scheduled
from ignite_meters.tree.node import Node, Watcher


def require_distinct_keys(attachments: Iterable[Attachment]) -> None:
    owners: dict[str, Node] = {}
    for attachment in attachments:
        node = attachment.node
        for key in () if attachment.name is None else node.keys(attachment.name):
            if (owner := owners.setdefault(key, node)) is not node:
                raise ValueError(
                    f"{node.label}: the name {key!r} is already taken on this engine, by {owner.label}. "
                    "Pass another name to attach()."
                )


def require_one_usage(attachments: Iterable[Attachment], new: Attachment) -> None:
    """A meter may publish in many ways, but it resets and updates in one."""

    def feeding(schedule: Schedule, node: Node) -> tuple[str, str]:
        return str(schedule.reset_of(node)), str(schedule.update)

    for other in attachments:
        if other.node is new.node and other.owns_usage and new.owns_usage:
            for node, schedule in scheduled(new.node, new.schedule):
                has, wants = feeding(other.schedule, node), feeding(schedule, node)
                if schedule is not WITH_PARENT and has != wants:
                    raise ValueError(
                        f"{new.node.label}: as {other.name!r} it resets and updates at {has}, so it cannot also do so "
                        f"at {wants}. Use a second meter for the other usage."
                    )


def require_sole_driver(loop: Watcher, nodes: Iterable[Node]) -> None:
    for node in nodes:
        if any(other is not loop and other.is_running for other in node.watchers):
            raise ValueError(
                f"{node.label}: is attached to two engines, and one runs inside the other, which would mix their "
                "values. Give each engine a meter of its own."
            )
