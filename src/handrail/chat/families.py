"""The model families that Handrail knows, and how one is chosen for a chat template."""

from dataclasses import replace

from handrail.chat.formats import Channels, Family, Parameters, Reasoning
from handrail.errors import RequestError

_THINK = Reasoning(("qwen3", "qwen3-thinking", "deepseek-r1"), "<think>", "</think>", gap="\n\n")
_TIGHT_THINK = Reasoning(("deepseek-v3", "deepseek-v4", "glm47"), "<think>", "</think>")
_GLM_THINK = Reasoning(("glm45",), "<think>", "</think>", gap="\n")
_KIMI_THINK = Reasoning(("kimi_k2",), "<think>", "</think>", always=True)
_OLD_KIMI_THINK = Reasoning(("kimi",), "◁think▷", "◁/think▷")
_MISTRAL_THINK = Reasoning(("mistral",), "[THINK]", "[/THINK]")
_ANALYSIS = Reasoning(("gpt-oss",), "<|channel|>analysis<|message|>", "<|end|><|start|>assistant")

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


# Detection takes the first family whose signs are all in the template, so the particular come
# before the general.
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
        names=("qwen3_coder",),
        signs=("<tool_call>", "<function=", "<parameter="),
        triggers=("<tool_call>",),
        heads=("<tool_call>\n<function=$name>\n",),
        tails=("</function>\n</tool_call>",),
        separator="\n",
        ends=("", "\n"),
        parameters=Parameters("qwen_xml", padding="\n", after="\n"),
    ),
    _HERMES,
    Family(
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
    ),
    GENERIC,
]
_reasonings = [
    _THINK,
    _TIGHT_THINK,
    _GLM_THINK,
    _KIMI_THINK,
    _OLD_KIMI_THINK,
    _MISTRAL_THINK,
    _ANALYSIS,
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


def find_family(name: str | None = None, template: str = "") -> Family:
    """The family of that name, or else the one that a chat template shows."""
    named = [family for family in _families if name is None or name in family.names]
    if not named:
        known = ", ".join(tool_call_parsers())
        raise RequestError(f"{name!r} is not one of {known}", "tool_call_parser")
    template = template.replace("\r\n", "\n")
    shown = (f for f in named if f.signs and all(sign in template for sign in f.signs))
    return next(shown, GENERIC if name is None else named[0])


def find_reasoning(
    name: str | None = None, template: str = "", family: Family = GENERIC
) -> Reasoning | None:
    """The reasoning format of that name, or else the one that a chat template shows, if any."""
    if name is None:
        if family.channels:
            return family.reasoning
        candidates = filter(None, [family.reasoning, *_reasonings])
        return next((r for r in candidates if r.start in template or r.end in template), None)
    if name == "none":
        return None
    for reasoning in _reasonings:
        if name in reasoning.names:
            return reasoning
    known = ", ".join(reasoning_parsers())
    raise RequestError(f"{name!r} is not one of {known}", "reasoning_parser")
