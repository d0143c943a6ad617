"""Small tokenizers that carry real chat templates, and tools to try them with."""

import re
from functools import cache
from importlib.metadata import distribution

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from handrail import Compiler, Vocabulary
from handrail.chat import Chat

# Kimi-K2's wire format. The trl package, which holds the other templates, has none for it.
KIMI_TEMPLATE = (
    "{% if tools %}<|im_system|>tool_declare<|im_middle|>{{ tools | tojson }}<|im_end|>{% endif %}"
    "{% for m in messages %}"
    "{{ {'user': '<|im_user|>', 'assistant': '<|im_assistant|>'}.get(m.role, '<|im_system|>') }}"
    "{{ m.role }}<|im_middle|>"
    "{% if m.role == 'assistant' and THINKS %}THOUGHT{% endif %}"
    "{% if m.role == 'tool' %}## Return of {{ m.tool_call_id }}{{ '\n' }}{% endif %}{{ m.content }}"
    "{% if m.tool_calls %}<|tool_calls_section_begin|>{% for c in m.tool_calls %}"
    "<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>{{ c.function.arguments | tojson }}"
    "<|tool_call_end|>{% endfor %}<|tool_calls_section_end|>{% endif %}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_assistant|>assistant<|im_middle|>{% endif %}"
)
OWN_TEMPLATES = {
    "kimi_instruct": KIMI_TEMPLATE.replace("THINKS", "false"),
    "kimi_thinking": KIMI_TEMPLATE.replace("THINKS", "true").replace(
        "THOUGHT", "<think>{{ m.reasoning_content }}</think>"
    ),
}
STOPS = ["</s>", "<|im_end|>", "<|eot_id|>", "<｜end▁of▁sentence｜>", "<|observation|>"]
STOPS += ["<|return|>", "<|call|>"]
SPECIAL = re.compile(
    r"<\|/?[\w\"]+\|?>|<\w+\|>|\]<\]minimax\[>\[|<｜[\w▁]+｜>|\[/?[A-Z_]{4,}\]|｜DSML｜"
)
# Real tokenizers add these without the special flag.
PLAIN_MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
# Tokens that run across the edges of markers and values.
WORDS = ['{"', '":', '",', '"}', '"}}', "}\n", "\n\n", "</", ">\n", "><", "true", "12", "None"]


def template(name):
    if name in OWN_TEMPLATES:
        return OWN_TEMPLATES[name]
    return distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text("utf-8")


def tokenizer_for(text, markers=PLAIN_MARKERS, extra=()):
    level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = sorted(level.alphabet()) + [level.pre_tokenize_str(word)[0][0] for word in WORDS]
    backend = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, []))
    backend.pre_tokenizer, backend.decoder = level, decoders.ByteLevel()
    backend.add_special_tokens(sorted({"<s>", *STOPS, *SPECIAL.findall(text), *extra}))
    backend.add_tokens(list(markers))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=text
    )


class Model:
    def __init__(self, tokenizer, **overrides):
        self.tokenizer = tokenizer
        self.chat = Chat(tokenizer, **overrides)
        stops = tokenizer.convert_tokens_to_ids(STOPS)
        self.vocabulary = Vocabulary.from_huggingface(tokenizer, stop_token_ids=stops)
        self.compiler = Compiler(self.vocabulary)

    def prompt(self, turn):
        return self.tokenizer.decode(turn.prompt_ids)

    def accepts(self, turn, text):
        """Whether the text is a whole reply, tokenized as the model would."""
        matcher = turn.compile(self.compiler).matcher()
        ids = self.tokenizer.encode(text, add_special_tokens=False)
        return matcher.accept_tokens(ids) and (matcher.is_complete or matcher.is_terminated)


@cache
def model(name, markers=tuple(PLAIN_MARKERS)):
    return Model(tokenizer_for(template(name), markers))


def function(name, properties, required=(), **more):
    parameters = {"type": "object", "properties": properties, "required": list(required), **more}
    described = {"name": name, "description": f"Does {name}.", "parameters": parameters}
    return {"type": "function", "function": described}


def call(name, arguments, call_id="abcdefgh1"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def parse(form, pieces):
    """The reply and the finish reason. The deltas must add up to the reply."""
    parser = form.parser()
    deltas = [delta for piece in pieces for delta in parser.feed(piece)] + parser.finish()
    reply = parser.reply

    def joined(kind, index=0):
        return "".join(d.text for d in deltas if (d.kind, d.index) == (kind, index))

    assert (joined("reasoning"), joined("content")) == (reply.reasoning, reply.content)
    for index, each in enumerate(reply.tool_calls):
        assert (joined("call", index), joined("arguments", index)) == (each.name, each.arguments)
    return reply, parser.finish_reason("stop")


def summary(form, pieces):
    reply, reason = parse(form, pieces)
    calls = [(each.name, each.arguments) for each in reply.tool_calls]
    return reply.reasoning, reply.content, calls, reason


def parse_every_way(form, text):
    """Parse it whole, by characters, and in two at every place. All must agree."""
    whole = summary(form, [text])
    assert summary(form, text) == whole
    for at in range(1, len(text)):
        assert summary(form, [text[:at], text[at:]]) == whole, at
    return whole


QUESTION = [{"role": "user", "content": "Go on."}]
SAVE = function(
    "save",
    {
        "text": {"type": "string"},
        "code": {"type": "string"},
        "tags": {"type": "array", "items": {"type": ["string", "integer"]}},
        "force": {"type": "boolean"},
        "size": {"type": ["integer", "null"]},
    },
    ["text"],
)
PING = function("save.ping", {})
