"""Selects the block or the release that a waiting test expects, so that an old block satisfies one wait."""

from collections.abc import Callable, Iterable

from detectors.events import Block, Event, Release

type BlockFilter = Callable[[Block], bool]


def list_enforced_blocks(events: Iterable[Event]) -> list[Block]:
    """Return the blocks in `events` that were enforced, including released ones."""
    return [event for event in events if isinstance(event, Block) and event.enforced]


class BlockHistory:
    """Records which blocks of one controller a test has seen.

    `is_installed` returns whether a switch holds a block's rule.
    """

    def __init__(self, is_installed: BlockFilter) -> None:
        self._is_installed = is_installed
        self._seen_ids: set[int] = set()

    def take_block(self, events: list[Event], is_selected: BlockFilter) -> Block | None:
        """Return a block of `events` that `is_selected` accepts and that is installed, or released unseen.

        An installed block has priority, and marks the released ones as seen.
        """
        blocks, releases = _select_blocks(events, is_selected)
        if active_blocks := [block for block in blocks if block.id not in releases]:
            active_blocks.sort(key=lambda block: block.id in self._seen_ids)
            if result := next(filter(self._is_installed, active_blocks), None):
                self._seen_ids |= {result.id, *releases}
            return result
        seen_until: dict[int, float] = {}  # by incident
        for block in blocks:
            # A block that accompanied or replaced a seen block belongs to the same attack.
            if block.id not in self._seen_ids and block.at > seen_until.get(block.incident, -1):
                self._seen_ids.add(block.id)
                return block
            seen_until[block.incident] = max(releases[block.id].at, seen_until.get(block.incident, -1))
        return None

    def take_release(self, events: list[Event], is_selected: BlockFilter) -> Release | None:
        """Return the last release in `events`, if no block that `is_selected` accepts is still installed."""
        blocks, releases = _select_blocks(events, is_selected)
        if not blocks or len(releases) < len(blocks) or any(map(self._is_installed, blocks)):
            return None
        self._seen_ids |= releases.keys()
        return [*releases.values()][-1]


def _select_blocks(events: list[Event], is_selected: BlockFilter) -> tuple[list[Block], dict[int, Release]]:
    """Return the enforced blocks that `is_selected` accepts, and their releases by block id."""
    blocks = list(filter(is_selected, list_enforced_blocks(events)))
    block_ids = {block.id for block in blocks}
    releases = (event for event in events if isinstance(event, Release) and event.block.id in block_ids)
    return blocks, {release.block.id: release for release in releases}
