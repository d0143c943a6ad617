"""The model families that Handrail knows, and how one is chosen for a chat template."""

from dataclasses import replace
from typing import Any

from handrail.chat.formats import Channels, Family, Frame, Parameters, Reasoning
from handrail.errors import RequestError
from handrail.grammar.frontends.tags.styles import MINIMAX

_THINK = Reasoning(("qwen3", "qwen3-thinking", "deepseek-r1"), "<think>", "</think>", gap="\n\n")
_TIGHT_THINK = Reasoning(("deepseek-v3", "deepseek-v4", "glm47"), "<think>", "</think>")
_GLM_THINK = Reasoning(("glm45",), "<think>", "</think>", gap="\n")
_KIMI_THINK = Reasoning(("kimi_k2",), "<think>", "</think>", always=True)
_OLD_KIMI_THINK = Reasoning(("kimi",), "◁think▷", "◁/think▷")
_MISTRAL_THINK = Reasoning(("mistral",), "[THINK]", "[/THINK]")
_ANALYSIS = Reasoning(("gpt-oss",), "<|channel|>analysis<|message|>", "<|end|><|start|>assistant")
_PHI_THINK = replace(_THINK, names=("phi4",), signs=("Your name is Phi, an AI math expert",))
_SEED_THINK = Reasoning(("seed_oss",), "<seed:think>", "</seed:think>")
_GEMMA_THINK = Reasoning(("gemma4",), "<|channel>thought", "<channel|>")
_COHERE_THINK = Reasoning(("command_r",), "<|START_THINKING|>", "<|END_THINKING|>")
_MINIMAX_THINK = Reasoning(("minimax-m3",), "<mm:think>", "</mm:think>", instead="</mm:think>")
_APRIEL_THINK = Reasoning(
    ("apriel",), "Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", gap="\n"
)
_K3_THINK = Reasoning(
    ("kimi_k3",),
    "<|open|>think<|sep|>",
    "<|close|>think<|sep|><|open|>response<|sep|>",
    instead="<|open|>response<|sep|>",
)

_HERMES = Family(
    names=("hermes", "qwen", "qwen25"),
    signs=("<tool_call>", "arguments"),
    triggers=("<tool_call>",),
    heads=('<tool_call>\n{"name": "$name", "arguments": ',),
    tails=("}\n</tool_call>",),
    separator="\n",
)
GENERIC = replace(_HERMES, names=("generic",), signs=(), trained=False)

_GLM = Family(
    names=("glm45", "glm"),
    signs=("<arg_key>", "</arg_key>\n<arg_value>"),
    triggers=("<tool_call>",),
    heads=("<tool_call>$name\n",),
    tails=("</tool_call>",),
    separator="\n",
    parameters=Parameters("glm_xml", after="\n", after_key="\n"),
    reasoning=_GLM_THINK,
)

_DEEPSEEK = Family(
    names=("deepseekv3",),
    signs=("<｜tool▁calls▁begin｜>", "```json"),
    triggers=("<｜tool▁calls▁begin｜>",),
    begins=("<｜tool▁calls▁begin｜>",),
    heads=("<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n",),
    tails=("\n```<｜tool▁call▁end｜>",),
    separator="\n",
    ends=("<｜tool▁calls▁end｜>",),
)

_QWEN_CODER = Family(
    names=("qwen3_coder",),
    signs=("<tool_call>", "<function=", "<parameter="),
    triggers=("<tool_call>",),
    heads=("<tool_call>\n<function=$name>\n",),
    tails=("</function>\n</tool_call>",),
    separator="\n",
    ends=("", "\n"),
    parameters=Parameters("qwen_xml", padding="\n", after="\n"),
)

_LLAMA = Family(
    names=("llama3",),
    signs=("<|start_header_id|>", "ipython", '"parameters"'),
    triggers=("<|python_tag|>",),
    leading=('{"name"', '{"type": "function"'),
    begins=("", "<|python_tag|>"),
    heads=(
        '{"name": "$name", "parameters": ',
        '{"type": "function", "name": "$name", "parameters": ',
    ),
    tails=("}",),
    separator="; ",
    one_call_per_message=True,
)

_COMMAND = Family(
    names=("command_r",),
    signs=("<|START_ACTION|>", "<|START_RESPONSE|>"),
    triggers=("<|START_ACTION|>",),
    begins=("<|START_ACTION|>[\n    ",),
    heads=('{"tool_call_id": "$index", "tool_name": "$name", "parameters": ',),
    tails=("}",),
    separator=",\n    ",
    ends=("\n]<|END_ACTION|>",),
    reasoning=_COHERE_THINK,
    frame=Frame("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
)


def _json_array(name: str, signs: tuple[str, ...], begin: str, end: str, **more: Any) -> Family:
    """Calls as a JSON array of names and arguments, between two markers."""
    head, begins, ends = '{"name": "$name", "arguments": ', (begin + "[",), ("]" + end,)
    return Family((name,), signs, (begin,), (head,), ("}",), begins, ends, ", ", **more)


def _python_calls(names: tuple[str, ...], signs: tuple[str, ...], **more: Any) -> Family:
    return Family(names, signs, heads=("$name",), parameters=Parameters("pythonic"), **more)


def _dsml(name: str, block: str, style: str, bar: str = "｜DSML｜") -> Family:
    return Family(
        names=(name,),
        signs=("｜DSML｜", block if bar.endswith("｜") else " calls>"),
        triggers=(f"<{bar}{block}",),
        begins=(f"<{bar}{block}\n",),
        heads=(f'<{bar}invoke name="$name">\n',),
        tails=(f"</{bar}invoke>",),
        separator="\n",
        ends=(f"\n</{bar}{block}",),
        parameters=Parameters(style, after="\n"),
        reasoning=_TIGHT_THINK,
    )


# Of two families that fit a template equally well, the first is taken.
_families = [
    Family(
        names=("kimi_k2",),
        signs=("<|tool_calls_section_begin|>",),
        triggers=("<|tool_calls_section_begin|>",),
        begins=("<|tool_calls_section_begin|>",),
        heads=("<|tool_call_begin|>functions.$name:$index<|tool_call_argument_begin|>",),
        tails=("<|tool_call_end|>",),
        ends=("<|tool_calls_section_end|>",),
        call_id="functions.$name:$index",
        reasoning=_KIMI_THINK,
        calls_end_reasoning=True,
    ),
    Family(
        names=("gpt-oss", "harmony"),
        signs=("<|channel|>", "<|call|>"),
        triggers=(),
        heads=(
            " to=functions.$name<|channel|>commentary json<|message|>",
            " to=functions.$name<|channel|>commentary <|constrain|>json<|message|>",
            " to=functions.$name<|channel|>commentary <|constrain|> json<|message|>",
            "<|channel|>commentary to=functions.$name <|constrain|>json<|message|>",
            "<|channel|>commentary to=functions.$name<|constrain|>json<|message|>",
        ),
        tails=("<|call|>",),
        separator=None,
        reasoning=_ANALYSIS,
        channels=Channels(
            answer="<|channel|>final<|message|>",
            preamble=("<|channel|>commentary<|message|>", "<|end|><|start|>assistant"),
            stops=("<|return|>", "<|call|>", "<|end|>"),
        ),
        one_call_per_message=True,
    ),
    _dsml("deepseekv32", "function_calls>", "deepseek_xml"),
    _dsml("deepseekv41", "calls>", "deepseek_v4_1_xml", bar="｜DSML｜ "),
    _dsml("deepseekv4", "tool_calls>", "deepseek_xml"),
    _DEEPSEEK,
    replace(
        _DEEPSEEK,
        names=("deepseekv31",),
        signs=("<｜tool▁calls▁begin｜>",),
        heads=("<｜tool▁call▁begin｜>$name<｜tool▁sep｜>",),
        tails=("<｜tool▁call▁end｜>",),
        separator="",
        reasoning=_TIGHT_THINK,
    ),
    Family(
        names=("mistral",),
        signs=("[TOOL_CALLS]", "[ARGS]"),
        triggers=("[TOOL_CALLS]",),
        heads=("[TOOL_CALLS]$name[ARGS]", "[TOOL_CALLS]$name[CALL_ID]$id[ARGS]"),
        call_id="$id",
        reasoning=_MISTRAL_THINK,
    ),
    Family(
        names=("mistral_v3", "mistral"),
        signs=("[TOOL_CALLS]",),
        triggers=("[TOOL_CALLS]",),
        begins=("[TOOL_CALLS] [", "[TOOL_CALLS]["),
        heads=('{"name": "$name", "arguments": ',),
        tails=("}", ', "id": "$id"}'),
        separator=", ",
        ends=("]",),
        call_id="$id",
    ),
    Family(
        names=("minimax-m2",),
        signs=("<minimax:tool_call>",),
        triggers=("<minimax:tool_call>",),
        begins=("<minimax:tool_call>\n",),
        heads=('<invoke name="$name">\n',),
        tails=("</invoke>",),
        separator="\n",
        ends=("\n</minimax:tool_call>",),
        parameters=Parameters("minimax_xml", after="\n"),
    ),
    _GLM,
    replace(
        _GLM,
        names=("glm47", "glm"),
        signs=("<arg_key>",),
        heads=("<tool_call>$name",),
        separator="",
        parameters=Parameters("glm_xml"),
        reasoning=_TIGHT_THINK,
    ),
    Family(
        names=("minimax-m3",),
        signs=(MINIMAX,),
        triggers=(f"{MINIMAX}<tool_call>",),
        begins=(f"{MINIMAX}<tool_call>\n",),
        heads=(f'{MINIMAX}<invoke name="$name">',),
        tails=(f"{MINIMAX}</invoke>",),
        separator="\n",
        ends=(f"\n{MINIMAX}</tool_call>",),
        parameters=Parameters("minimax_m3_xml"),
        reasoning=_MINIMAX_THINK,
    ),
    Family(
        names=("kimi_k3",),
        signs=("<|open|>", "<|end_of_msg|>"),
        triggers=("<|close|>response<|sep|><|open|>tools<|sep|>",),
        begins=("<|close|>response<|sep|><|open|>tools<|sep|>",),
        heads=('<|open|>call tool="$name" index="$index"<|sep|>',),
        tails=("<|close|>call<|sep|>",),
        ends=("<|close|>tools<|sep|><|close|>message<|sep|>",),
        parameters=Parameters("kimi_k3_xml"),
        reasoning=_K3_THINK,
        frame=Frame(end="<|close|>response<|sep|><|close|>message<|sep|>"),
    ),
    Family(
        names=("gemma4",),
        signs=("<|tool_call>call:",),
        triggers=("<|tool_call>",),
        heads=("<|tool_call>call:$name",),
        tails=("<tool_call|>",),
        ends=("", "<|tool_response>"),
        parameters=Parameters("gemma"),
        reasoning=_GEMMA_THINK,
        sorts_keys=True,
    ),
    _COMMAND,
    replace(
        _COMMAND,
        names=("cohere2_moe", "command_r"),
        signs=("<|START_ACTION|>", "<|START_TEXT|>"),
        frame=Frame("<|START_TEXT|>", "<|END_TEXT|>"),
    ),
    _json_array(
        "apriel",
        ("<tool_calls>[", "[BEGIN FINAL RESPONSE]"),
        "<tool_calls>",
        "</tool_calls>",
        reasoning=_APRIEL_THINK,
        calls_end_reasoning=True,
        frame=Frame(end="[END FINAL RESPONSE]", always=False),
    ),
    _json_array(
        "granite",
        ("<|start_of_role|>", "<|tool_call|>"),
        "<|tool_call|>",
        "",
        frame=Frame("<response>", "</response>", always=False),
    ),
    _json_array("phi4_mini", ("<|tool|>", "<|/tool|>"), "<|tool_call|>", "<|/tool_call|>"),
    _python_calls(
        ("lfm2",),
        ("List of tools: ", "<|im_start|>"),
        triggers=("<|tool_call_start|>",),
        begins=("<|tool_call_start|>[",),
        separator=", ",
        ends=("]<|tool_call_end|>",),
    ),
    _python_calls(
        ("olmo3",),
        ("<function_calls>", "<functions>", "tools | tojson"),
        triggers=("<function_calls>",),
        begins=("<function_calls>",),
        separator="\n",
        ends=("</function_calls>",),
    ),
    _python_calls(
        ("llama4_pythonic", "pythonic"),
        ("[func_name1(",),
        triggers=("<|python_start|>",),
        leading=("[",),
        begins=("[", "<|python_start|>["),
        separator=", ",
        ends=("]", "]<|python_end|>"),
    ),
    replace(
        _QWEN_CODER,
        names=("seed_oss",),
        signs=("<seed:tool_call>",),
        triggers=("<seed:tool_call>",),
        heads=("<seed:tool_call>\n<function=$name>\n",),
        tails=("</function>\n</seed:tool_call>",),
        reasoning=_SEED_THINK,
    ),
    _QWEN_CODER,
    _HERMES,
    _LLAMA,
    replace(
        _LLAMA,
        names=("llama4",),
        signs=("<|header_start|>", '"parameters"'),
        triggers=("<|python_start|>",),
        begins=("", "<|python_start|>", "<|python_start|><|python_end|>"),
        separator="",
        ends=("", "<|python_end|>"),
    ),
    GENERIC,
]
_reasonings = [
    *(_THINK, _TIGHT_THINK, _GLM_THINK, _KIMI_THINK, _OLD_KIMI_THINK, _MISTRAL_THINK, _ANALYSIS),
    *(_PHI_THINK, _SEED_THINK, _GEMMA_THINK, _COHERE_THINK, _MINIMAX_THINK, _APRIEL_THINK),
    _K3_THINK,
]


def register(description: Family | Reasoning) -> None:
    """Add a format. It comes before the built-in ones, by name and in detection."""
    if isinstance(description, Family):
        _families.insert(0, description)
    else:
        _reasonings.insert(0, description)


def tool_call_parsers() -> list[str]:
    return sorted({name for family in _families for name in family.names})


def reasoning_parsers() -> list[str]:
    return sorted({name for reasoning in _reasonings for name in reasoning.names} | {"none"})


def families_named(name: str | None) -> list[Family]:
    """The families that go by that name, or all of them."""
    named = [family for family in _families if name is None or name in family.names]
    if not named:
        known = ", ".join(tool_call_parsers())
        raise RequestError(f"{name!r} is not one of {known}", "tool_call_parser")
    return named


def find_family(name: str | None = None, template: str = "") -> Family:
    """The family of that name, or else one whose signs are in the text of a chat template.

    `Chat` knows better, since it can have the template render a call.
    """
    named = families_named(name)
    shown = (family for family in named if family.shows_in(template))
    return next(shown, GENERIC if name is None else named[0])


def find_reasoning(
    name: str | None = None, template: str = "", family: Family = GENERIC
) -> Reasoning | None:
    """The reasoning format of that name, or else the one that a chat template shows, if any."""
    if name is None:
        if family.channels:
            return family.reasoning
        candidates = filter(None, [family.reasoning, *_reasonings])
        shown = (r for r in candidates if any(t in template for t in (r.start, r.end, *r.signs)))
        return next(shown, None)
    if name == "none":
        return None
    for reasoning in _reasonings:
        if name in reasoning.names:
            return reasoning
    known = ", ".join(reasoning_parsers())
    raise RequestError(f"{name!r} is not one of {known}", "reasoning_parser")
