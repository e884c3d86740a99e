from detectors.events import Block, Release
from detectors.rules import Rule
from topologies.lab.block_history import BlockHistory


def make_block(block_id, incident, at):
    return Block(block_id, incident, at, at + 60, Rule("drop", 1, 1), None, "10.0.0.1", "hybrid", "")


def select_all(block):
    return True


def test_each_released_attack_satisfies_one_wait():
    first, wider, second = make_block(1, 1, 0), make_block(2, 1, 5), make_block(3, 1, 100)
    events = [first, Release(5, first, ""), wider, Release(65, wider, ""), second, Release(160, second, "")]
    history = BlockHistory(lambda block: False)
    assert [history.take_block(events, select_all) for _ in range(3)] == [first, second, None]


def test_installed_block_has_priority_and_supersedes_released_ones():
    old, new = make_block(1, 1, 0), make_block(2, 2, 100)
    events, installed_blocks = [old, Release(60, old, ""), new], []
    history = BlockHistory(installed_blocks.__contains__)
    assert history.take_block(events, select_all) is None
    installed_blocks.append(new)
    assert [history.take_block(events, select_all) for _ in range(2)] == [new, new]
    events.append(release := Release(160, new, ""))
    assert history.take_block(events, select_all) is None
    assert history.take_release(events, select_all) is None  # the switch still holds the rule
    installed_blocks.clear()
    assert history.take_release(events, select_all) is release
