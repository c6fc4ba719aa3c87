"""The API reference has a topic for every public name and a meaning for every argument."""

import pytest

from tests.docs import generated, reference

TEXT = reference.SOURCE.read_text("utf-8")


@pytest.fixture(scope="module")
def entries():
    return generated.api_entries()


def test_words_and_code_agree(entries):
    assert reference.faults(entries, reference.read_topics(TEXT)) == []


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("* tree.norm\n", "", "tree.norm has no topic."),
        ("* tree.norm\n", "* tree.norm\n* tree.size\n", "tree.size is not public."),
        ("* tree.norm\n", "* tree.norm\n* tree.norm\n", "tree.norm is listed twice."),
        ("- record: ", "", "record of sweep has no meaning."),
        ("- top: ", "", "top of Sweep.table has no meaning."),
        ("- forked_at: ", "", "forked_at of Run has no meaning."),
        ("- record: ", "- record, colour: ", "sweep has no colour."),
        ("- tree: ", "- tree, bush: ", "Nothing in Trees shares bush."),
    ],
)
def test_a_disagreement_is_named(entries, old, new, fault):
    assert reference.faults(entries, reference.read_topics(TEXT.replace(old, new))) == [fault]
