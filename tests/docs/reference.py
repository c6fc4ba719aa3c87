"""docs/api.md: the code's names and signatures, under the topics and words of reference.txt."""

import functools
import inspect
import re
from dataclasses import dataclass, field
from pathlib import Path

import nnopt

SOURCE = Path(__file__).with_suffix(".txt")
WIDTH = 88  # of a signature in a code block


@dataclass
class Words:
    """What reference.txt says of a topic or a name. `meanings` is by tuples of names."""

    title: str
    has_heading: bool = True
    paragraphs: list = field(default_factory=list)
    meanings: dict = field(default_factory=dict)
    entries: list = field(default_factory=list)
    uses: str = ""

    @property
    def explained(self):
        return [name for names in self.meanings for name in names]


@dataclass
class Entry:
    """A public name, as the code has it. `signature` is None unless users call it."""

    name: str
    summary: str
    signature: inspect.Signature | None = None
    attributes: list = field(default_factory=list)
    members: list = field(default_factory=list)

    @property
    def arguments(self):
        return list(self.signature.parameters) if self.signature else []


class Shown(str):
    __repr__ = str.__str__


def read_topics(text):
    topics = []
    for line in filter(None, text[text.index("\n# ") :].splitlines()):
        mark, _, rest = line.partition(" ")
        if mark == "#":
            topics.append(words := Words(rest))
        elif mark in ("##", "*"):
            topics[-1].entries.append(words := Words(rest, has_heading=mark == "##"))
        elif mark == "<":
            words.uses = rest
        elif mark == "-":
            names, meaning = rest.split(": ", 1)
            words.meanings[tuple(names.split(", "))] = meaning
        else:
            words.paragraphs.append(line)
    return topics


def summary(thing):
    return " ".join((inspect.getdoc(thing) or "").partition("\n\n")[0].split())


def signature(function):
    def plain(p):
        is_named = callable(p.default) and p.default is not p.empty
        default = Shown(p.default.__name__) if is_named else p.default
        return p.replace(annotation=p.empty, default=default)

    parameters = map(plain, inspect.signature(function).parameters.values())
    return inspect.Signature([p for p in parameters if p.name != "self" and p.name[0] != "_"])


def rule_signature(cls):
    """With `**settings` for those that every optimizer has, where the default is the usual one."""
    usual = signature(nnopt.SGD).parameters
    own = [
        p
        for p in signature(cls).parameters.values()
        if p.name == "lr" or (p != usual.get(p.name) and p.kind is not p.VAR_KEYWORD)
    ]
    return inspect.Signature([*own, inspect.Parameter("settings", inspect.Parameter.VAR_KEYWORD)])


def class_entry(name, cls, is_built, listed, attributes):
    """With the members that nnopt gives `cls`, less those of a base that is `listed`."""
    entry = Entry(name, summary(cls))
    if is_built:
        entry.signature = signature(cls if issubclass(cls, tuple) else cls.__init__)
    members, told = {}, {above for b in cls.__mro__[1:] if b in listed for above in b.__mro__}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("nnopt") and base not in told:
            inherited = {key for above in told for key in vars(above)} - {"grad"}
            members |= {k: v for k, v in vars(base).items() if k[0] != "_" and k not in inherited}
            entry.attributes += [key for key in attributes(base) if key not in entry.attributes]
    for key, value in members.items():
        if isinstance(value, property | functools.cached_property):
            entry.members.append(Entry(f"{name}.{key}", summary(value)))
        elif inspect.isfunction(value) or isinstance(value, classmethod | staticmethod):
            method = getattr(cls, key)
            entry.members.append(Entry(f"{name}.{key}", summary(method), signature(method)))
    return entry


def public_entries(built_by_users, handed_over, attributes):
    """By name, every public function and class."""
    modules = [m for name in nnopt.__all__ if inspect.ismodule(m := getattr(nnopt, name))]
    things = {
        f"{module.__name__}.{name}".removeprefix("nnopt."): getattr(module, name)
        for module in (nnopt, *modules)
        for name in module.__all__
    }
    classes, entries = [thing for thing in things.values() if inspect.isclass(thing)], []
    for name, thing in things.items():
        if inspect.isfunction(thing):
            entries.append(Entry(name, summary(thing), signature(thing)))
        elif not inspect.isclass(thing):
            continue
        elif name.rpartition(".")[2] != thing.__name__:  # `explore` is `Explorer`
            entries.append(Entry(name, summary(thing), signature(thing.__init__)))
        elif nnopt.Optimizer in thing.__mro__[1:] and thing is not nnopt.Partition:
            entries.append(Entry(name, summary(thing), rule_signature(thing)))
        else:
            is_schedule = nnopt.schedules.Schedule in thing.__mro__[1:]
            is_built = is_schedule or thing.__name__ in (*built_by_users, "Partition")
            entries.append(class_entry(name, thing, is_built, classes, attributes))
    for cls, origin in handed_over.items():
        entries.append(entry := class_entry(cls.__name__, cls, False, (), attributes))
        entry.summary = f"You get it from {origin}."
    return {entry.name: entry for entry in entries}


def faults(entries, topics):
    """Where the words and the code disagree, as sentences."""
    by_title, found = {topic.title: topic for topic in topics}, []
    placed = [words.title for topic in topics for words in topic.entries]
    members = {member.name for entry in entries.values() for member in entry.members}
    found += [f"{name} has no topic." for name in entries if name not in placed]
    found += [f"{name} is not public." for name in placed if name not in {*entries, *members}]
    found += [f"{name} is listed twice." for name in set(placed) if placed.count(name) > 1]
    unused = {(topic.title, name) for topic in topics for name in topic.explained}
    for topic in topics:
        sharing = [topic, *([by_title[topic.uses]] if topic.uses else [])]
        shared = {name: one.title for one in reversed(sharing) for name in one.explained}
        said = {words.title: words.explained for words in topic.entries}
        for entry in (entries[name] for name in said if name in entries):
            for one in (entry, *entry.members):
                own, names = said.get(one.name, []), [*one.arguments, *one.attributes]
                found += [f"{one.name} has no {name}." for name in own if name not in names]
                for name in (name for name in dict.fromkeys(names) if name not in own):
                    if name in shared and name in one.arguments:
                        unused.discard((shared[name], name))
                    else:
                        found.append(f"{name} of {one.name} has no meaning.")
    return found + [f"Nothing in {title} shares {name}." for title, name in sorted(unused)]


def anchor(title):
    return "#" + re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def table(heading, meanings):
    rows = [f"| {code(names)} | {meaning} |" for names, meaning in meanings.items()]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *rows]) if rows else ""


def code_block(entry):
    """Marked as text, since ruff would reformat a block of Python."""
    line = f"nnopt.{entry.name}{entry.signature}"
    if len(line) <= WIDTH:
        return f"```text\n{line}\n```"
    lines = [""]
    for part in re.split(r", (?![^(]*\))", str(entry.signature)[1:-1]):
        if len(f"   {lines[-1]} {part},") > WIDTH:
            lines.append("")
        lines[-1] += f" {part},"
    body = [f"   {one}" for one in lines]
    return "\n".join(["```text", f"nnopt.{entry.name}(", *body, ")", "```"])


def bullet(entry, words):
    text = " ".join([entry.summary, *words.paragraphs])
    lines = [f"- `{entry.name}{entry.signature or ''}`: {text}"]
    lines += [f"  - {code(names)}: {meaning}" for names, meaning in words.meanings.items()]
    return "\n".join(lines)


def shared_line(entry, words, sharing):
    left, parts = [name for name in entry.arguments if name not in words.explained], []
    for topic in sharing:
        if names := [name for name in left if name in topic.explained]:
            parts.append(f"For {code(names)}, see [{topic.title}]({anchor(topic.title)}).")
            left = [name for name in left if name not in names]
    return " ".join(parts)


def section(entry, said, sharing):
    words = said[entry.name]
    arguments = {k: v for k, v in words.meanings.items() if k[0] in entry.arguments}
    attributes = {k: v for k, v in words.meanings.items() if k not in arguments}
    kept = [name for name in entry.arguments if name in entry.attributes]
    return [
        f"### `{entry.name}`",
        entry.signature and code_block(entry),
        " ".join([entry.summary, *words.paragraphs]),
        table("Argument", arguments),
        shared_line(entry, words, sharing),
        kept and f"It keeps {code(kept)} as attributes.",
        table("Attribute", attributes),
        "\n".join(bullet(one, said.get(one.name, Words(one.name))) for one in entry.members),
    ]


def topic_blocks(topic, entries, by_title):
    said = {words.title: words for words in topic.entries}
    own = [entries[name] for name in said if name in entries]
    sharing = [topic, *([by_title[topic.uses]] if topic.uses else [])]
    listed = [one for e in own if not said[e.name].has_heading for one in (e, *e.members)]
    yield from (f"## {topic.title}", *topic.paragraphs, table("Shared argument", topic.meanings))
    yield "\n".join(bullet(one, said.get(one.name, Words(one.name))) for one in listed)
    for entry in (entry for entry in own if said[entry.name].has_heading):
        yield from section(entry, said, sharing)


def contents(topics, entries):
    rows = ["| Topic | Names |", "|---|---|"]
    for topic in topics:
        names = [words.title for words in topic.entries if words.title in entries]
        short = [f"{name.partition('.')[0]}.*" if "." in name else name for name in names]
        short = list(dict.fromkeys(short))
        cell = code(short[:9]) + f" and {len(short) - 9} more" * (len(short) > 9)
        rows.append(f"| [{topic.title}]({anchor(topic.title)}) | {cell} |")
    return "\n".join(rows)


def page(entries, topics):
    if found := faults(entries, topics):
        raise ValueError("\n".join([f"Mend {SOURCE.name}:", *found]))
    by_title = {topic.title: topic for topic in topics}
    blocks = [block for topic in topics for block in topic_blocks(topic, entries, by_title)]
    return "\n\n".join(filter(None, [contents(topics, entries), *blocks]))
