"""The inspector's pictures, without a browser."""

import random
from itertools import combinations

from desk import REFUND, VERIFY, Desk, move

from stateloop import Agent, Exit, Phase, tool
from stateloop.testing import ScriptedModel, call
from stateloop.web import pictures
from stateloop.web.conversation import Move, conversation, move_of
from stateloop.web.layout import lay_out


def distance(point, centre, size):
    """From the border of a box. It is negative inside."""
    return max(abs((point - centre).real) - size.real / 2, abs((point - centre).imag) - size.imag / 2)


def test_in_any_graph_boxes_keep_apart_and_edges_join_their_own_and_avoid_the_rest():
    chance = random.Random(1)
    for _ in range(300):
        count = chance.randint(1, pictures.MAX_BOXES)
        sizes = tuple(complex(chance.randint(30, 150), chance.choice([31, 46, 91])) for _ in range(count))
        pairs = tuple({(chance.randrange(count), chance.randrange(count)) for _ in range(chance.randint(0, 4 * count))})
        layout = lay_out(sizes, pairs, 450)
        boxes = list(zip(layout.centres, sizes, strict=True))
        for (one, size), (other, other_size) in combinations(boxes, 2):
            assert distance(one, other, size + other_size) > 0
        for source, dest in pairs:
            points = layout.routes[source, dest].points
            assert abs(distance(points[0], *boxes[source])) < 4
            assert abs(distance(points[-1], *boxes[dest])) < 4
            for point in points[3:-1:3]:
                assert distance(point, layout.size / 2, layout.size) <= 0
                assert all(distance(point, *box) > -0.01 for box in boxes)
            if source != dest and (dest, source) in pairs:
                assert layout.routes[source, dest].label != layout.routes[dest, source].label


def test_a_wide_fan_is_turned_to_fit():
    assert lay_out((100 + 30j,) * 9, tuple((0, spoke) for spoke in range(1, 9)), 450).size.real < 450


def test_of_a_thousand_phases_those_around_the_run_are_shown():
    names = [f"p{number}" for number in range(1000)]
    hub = [Phase("p0", exits=names[1:]), *(Phase(name, exits=["p0"]) for name in names[1:])]
    run = Agent(phases=hub, client=ScriptedModel([move("p900"), move("p0"), move("p700"), "ok"])).run("go")
    shown = [box.node.name for box in pictures.of_phases(run).boxes]
    assert len(shown) == pictures.MAX_BOXES
    assert {"p0", "p700", "p900"} <= set(shown)


def test_an_earlier_step_shows_the_phase_and_the_path_as_it_left_them():
    agent = Desk().agent(VERIFY, REFUND, "Done")
    agent.run("go", run_id="r")
    talk = conversation(agent.runs.store, "r", 1, is_latest=False)
    picture = pictures.of_phases(talk.run)
    taken = {(curve.edge.source, curve.edge.dest) for curve in picture.curves if curve.edge.count}
    assert picture.graph.current == "resolve"
    assert taken == talk.steps[-1].moves == {("identify", "resolve")}


def test_an_exit_waits_as_a_move_in_a_sub_agent_too_and_a_tool_of_that_name_does_not():
    def waiting(step, **options):
        run = Agent(client=ScriptedModel([step]), **options).run("go")
        return move_of(run, run.pending[0])

    phases = [Phase("a", exits=[Exit("b", approval=True)]), Phase("b")]
    clerk = Agent(name="clerk", phases=phases, client=ScriptedModel([move("b")]))
    assert waiting(move("b"), phases=phases) == Move("a", "b")
    assert waiting(call("clerk", task="go"), tools=[clerk.as_tool()]) == Move(None, "b")
    assert waiting(move("b"), tools=[tool(lambda phase: None, name="move_to", approval=True)]) is None
