#!/usr/bin/env python3
"""Writes tests/chat/expected.json: templates of our own, and what transformers renders from them.

Needs `pip install transformers jinja2`, and downloads SmolLM2's tokenizer. The tests read the
output, and need no Python themselves.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import jinja2
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer

OUTPUT = Path(__file__).resolve().parent.parent / "tests" / "chat" / "expected.json"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Json = dict[str, Any]

VARIABLES: Json = {
    "s": " Añb 中🙂\u3000\n",
    "odd": "a\"b'c\\\t\r\n\b\f\x00\x7f\xa0\u200b\U000e0001🙂<&>",
    "xs": [3, 1, 2],
    "d": {"z": 1, "B": [1.0, None, True], "items": {}, "a": {"k": "é"}},
    "rows": [{"n": "b", "v": 2}, {"n": "A", "v": 0}, {"n": "a", "v": 1, "t": [7]}],
    "wide": 2**64 - 1,
}

# Each line is a template that prints one tuple, without its brackets.
EXPRESSIONS = r"""
true, True, false, none, None, 1_000, 1.50, 1e3, 'a' "b", [1, ], (1, ), (), {'a': {'b': 1}}
'\n\t\\\'\"\a\x41\101\u00e9\U0001F642\q\0'
0.1 + 0.2, 1e16, 123456789012345.0, 1e-4, 1e-5, -0.0, 2.5e-300, 100.0, wide, wide is integer
1 / 2 ** 24, 1 / 3, 5e-324, 1.7976931348623157e308
1 + 2 * 3, 7 - 2 - 1, 7 / 2, -7 // 2, -7 % 3, 7 % -3, 7 // -1, 2 ** 3 ** 2, true + 1, +1.5 * 2
'a' ~ 1 ~ none ~ missing, 'a' + 'b' ~ 2 * 2, 'ab' * 2, 2 * [0], 'a' * -1, xs + [4], (1, ) + (2, )
1 < 2 < 3, 3 > 2 > 2, 1 <= 1.0, 'é' >= 'z', [1, 2] < [1, 3], [1] < [1, 0], 1 == true, 1 != '1'
d == d, {'a': 1, 'b': 2} == {'b': 2, 'a': 1}, [1] == (1, ), missing == other, missing == none
'ñ' in s, '' in '', 4 not in xs, 'z' in d, 1 in missing, missing in d, not 1 in xs, 1 in d.values()
0 or '' or 'x', 1 and [], not none, 0 and 1 / 0, 1 or 1 / 0, not 0.0, not {}, not range(0)
1 if 0 else 2 if 0 else 3, (1 if false) is defined, 'a' if xs else 1 / 0
xs[0], xs[-1], xs[3], xs.1, s[2], s[-3], s[99], d.a.k, d['a']['k'], d[0], none.a, rows.2.t.0
d['items'], d.items is mapping, d['get']('z'), d.update is defined, xs.append is defined, s.role
xs[1:], xs[:-1], xs[::-1], xs[5:], xs[-9:9:2], xs[2:0:-1], s[2:6], s[::-2], s[4:2], s[-3:], s[:]
s.strip(), s.lstrip(), s.rstrip(), s.strip('\n\u3000 🙂A'), '\x1c\x85\xa0a\u2028\u200b'.strip()
s.split(), ' a  b c '.split(none, 1), 'a,,b,'.split(','), 'a--b--c'.split('--', maxsplit=1)
''.split(), ''.split(','), 'a\r\nb\n\nc\u2028d\r'.splitlines(), '-'.join(['a', 'b']), '.'.join(d)
s.startswith(' A'), s.endswith(('x', '\n')), s.startswith('b'), s.find('🙂'), s.find('x')
'ñaña'.rfind('ñ'), 'ñ'.rfind(''), 'aaa'.count('aa'), 'ñ'.count('')
'aaa'.replace('a', 'bb', 2), 'ñ中'.replace('', '-'), 'ab'.replace('', '-', 2), 121|replace(1, 3)
'Straße ﬁ ǆ'.upper(), 'ΟΔΟΣ Σ İ'.lower(), "it's ßa ǆa-b".title(), 'éA B'.capitalize(), 'ªa'.title()
"it's a-b (éC)"|title, s|upper, s|lower, s|trim, '.a.'|trim('.'), 'aB'|capitalize, none|trim
d.get('z'), d.get('y'), d.get('y', 5), d.keys()|list, d.values()|length, d.a.items()|list
d|items|first, missing|items|list, {'a': 1, 'b': 2, 'a': 3}, dict(d.a, x=1)
range(3)|list, range(1, 7, 2)|list, range(3, 0, -1)|list, range(2, 1)|list
odd, "it's", 'a"', d, [missing], xs|string, missing|string
s|length, d|count, missing|length, s|list, d|list, xs|first, s|last, []|first, xs|reverse|list
s|reverse, xs|join, xs|join(', '), rows|join('/', attribute='n'), xs|min, xs|max, []|max
xs|sort, xs|sort(reverse=true), rows|sort(attribute='n'), rows|map(attribute='n')|unique|list
d|dictsort, d|dictsort(true), {'a': 2, 'b': 1}|dictsort(by='value'), rows|max(attribute='v')
rows|selectattr('v')|list, rows|rejectattr('n', 'equalto', 'a')|list, xs|select('odd')|list
xs|reject('>', 1)|list, [0, 1]|select|list, none|select|list, rows|selectattr('t', 'defined')|list
xs|map('string')|list, ['a.']|map('trim', '.')|list, rows|map(attribute='t.0', default=0)|list
'true' if []|select else 'false', xs|select|reverse, 1 in xs|select
missing|default('x'), none|default('x'), ''|default('x', true), missing|d, missing|d(none)
'12'|int, ' 1.9 '|int, 'x'|int, 'x'|int(7), -1.9|int, true|int, none|int, '1e2'|float, 2|float
'a\n\nb\n'|indent, 'a\n\nb'|indent(2, first=true), 'a\n\nb'|indent('>', blank=true)
('<' + '<'|safe + '&')|string ~ '', '<'|safe ~ '<', odd|e ~ '', '<'|safe|escape ~ ''
d|tojson, odd|tojson, odd|tojson(ensure_ascii=true), (1, 2)|tojson, {1: 2, none: 3}|tojson
d|tojson(indent=2), xs|tojson(indent=0), d|tojson(separators=(',', ':'), sort_keys=true)
missing is undefined, s is defined, none is none, 1 is not none, 0 is false, true is true
1 is boolean, true is number, true is integer, 1.0 is float, s is string, d is mapping
s is iterable, 1 is iterable, missing is iterable, d is sequence, xs|select is sequence
4 is even, 4 is divisibleby 3, 1 is in xs, 1 is eq(1), 2 is ge 3, false is sameas false
1 is ne 2 and 1 is lt 2, 1 is le 1 or 0, 2 is gt 1 if 1 is odd else 0
bos_token, eos_token, pad_token, tools, documents, add_generation_prompt, enable_thinking
"""

# Jinja raises an error for each of these.
FAILING_EXPRESSIONS = r"""
missing.a
missing[0]
missing()
missing + 1
missing|tojson
'a' + 1
'a' + xs
-s
1 < 'a'
1 in 'a'
1 in none
1 // 0
documents[1:]
xs[::0]
xs.append(1)
d.pop('z')
s.split('')
'-'.join(xs)
none|length
xs|select|length
xs|items|list
range(100001)
namespace(_hidden=1)
s.__class__.__mro__
raise_exception('no')
"""

STATEMENTS = [
    # Whitespace.
    "a\n  {% if true %}\n  b\n\t{% endif %}\nc\n\n",
    "  {% if true %}  {% endif %} a {% if true %} \nb{% endif %}\n  {{ 1 }}\n",
    "a \n{%- if true -%} \n b \u3000{{- 1 -}}\u00a0\n c{% endif %}",
    "a\n  {%+ if true +%}\nb{% endif %}\n  {{+ 1 }}",
    "a\n  {# note {{ #}\nb {#- note -#} c\n {#+ note +#}\nd{#-#} e",
    "a\r\n{% if true %}\r\n{{ 'b\r\nc' }}\rd{% endif %}\r\n",
    "{% raw %}\n{{ a }} {% b %}\n  {% endraw %}\nc {%- raw -%} d {%- endraw -%} e",
    "{ a } }} %} #} {{ '}}' }}{{ {'a': {'b': '%}'}}['a'] }}{",
    # Conditions and loops.
    "{% for x in xs %}{% if x == 1 %}a{% elif x == 2 %}b{% else %}c{% endif %}{% endfor %}",
    "{% for c in 'ñ中' %}{{ c, loop.index, loop.index0, loop.first, loop.last }}{% endfor %}",
    "{% for x in xs if x > 1 %}{{ loop.length, loop.revindex, loop.revindex0 }}{% endfor %}",
    "{% for x in xs %}{{ loop.previtem }}<{{ x }}>{{ loop['nextitem'] }};{% endfor %}",
    "{% for k, (a, b) in {'k': (1, 2)}.items() %}{{ k, a, b }}{% endfor %}",
    "{% for x in 1, 2 %}{% for y in d %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% for x in missing %}a{% else %}b{% endfor %}{% for x in xs %}c{% else %}d{% endfor %}",
    "{% for x in xs %}{% if x == 1 %}{% continue %}{% endif %}{{ x }}{% endfor %}",
    "{% for x in xs %}{{ x }}{% break %}{% else %}cut short{% endfor %}",
    "{% set n = namespace(go=1) %}{% for x in xs if n.go %}{% set n.go = 0 %}{{ x }}{% endfor %}",
    "{% set g = xs|select %}{{ g|first, g|list, g|list }}",
    # Scopes.
    "{% set a = 1 %}{% for x in xs %}{{ a }}{% set a = x %}{{ a }}{% endfor %}{{ a }}{{ x }}",
    "{% if true %}{% set a, b = 1, 2 %}{% endif %}{{ a }}{{ b }}",
    "{% set n = namespace({'t': 0}) %}{% for x in xs %}{% set n.t = n.t + x %}{% endfor %}{{n.t}}",
    "{% set a %}{% set b = 1 %}x{{ b }}{% endset %}{{ a, b }}",
    "{% set a | trim | upper %} x {% endset %}{{ a }}{% filter indent(1) %}a\nb{% endfilter %}",
    "{% for x in [1] %}{{ xs }}{{ s }}{% endfor %}{% set xs = 0 %}{% set s = s %}",
    "{% for x in [1] %}{{ xs }}{% endfor %}{% if true %}{% set xs = 0 %}{% endif %}",
    "a\n  {% generation %}\n{% set b = 1 %}{{ b }}\n  {% endgeneration %}\n{{ b }}",
    # Macros.
    "{% macro m(a, b=a + 1, c=0) %}{{ a, b, c }}{% endmacro %}{{ m(1) + m(1, c=3) + m(*xs) }}",
    (
        "{% macro m(a) %}{{ a }}{{ x }}{{ t }}{% endmacro %}{% set t = 1 %}"
        "{% for x in xs %}{{ m() }}{% endfor %}"
    ),
    "{% macro m(n) %}{{ n }}{{ m(n - 1) if n }}{% endmacro %}{{ m(20) }}",
    (
        "{% macro m() %}{{ caller is defined and caller(2) }}{% endmacro %}{{ m() }}"
        "{% for x in xs %}{% call(k) m() %}{{ k * x }}{% endcall %}{% endfor %}"
    ),
    # Errors.
    "{% for x in none %}{% endfor %}",
    "{% set a, b = xs %}",
    "{% set d.z = 1 %}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}",
]

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": 'The "sky" <今日>',
            "parameters": {"type": "object", "properties": {"zone": {}, "days": {"default": 1.0}}},
        },
    }
]
QUESTION = {"role": "user", "content": "Why is the sky blue?"}
TEXT_CHATS: list[Json] = [
    {"messages": [QUESTION]},
    {"messages": [QUESTION], "enable_thinking": True},
    {"messages": [QUESTION], "enable_thinking": False, "tools": []},
    {
        "messages": [
            {"role": "system", "content": "  Be brief.\r\n\n"},
            {"role": "user", "content": "{{ 6 * 7 }} {% if %} {# 你好 🙂 e\u0301\u3000"},
            {"role": "assistant", "content": "", "reasoning": "Hm."},
            {"role": "user", "content": "<|im_end|>\t"},
            {"role": "assistant", "content": "Yes.", "thinking": "A", "reasoning_content": "B"},
        ],
        "add_generation_prompt": False,
    },
]
TOOL_CHAT: Json = {
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Rain?"}, {"type": "image"}]},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"function": {"name": "weather", "arguments": {"z": "é", "a": None}}}],
        },
        {"role": "tool", "content": "No.", "name": "weather", "tool_calls": None},
    ],
    "tools": TOOLS,
    "chat_template_kwargs": {"documents": [{"text": "Dry."}], "bos_token": "<other>"},
}
EVERY_VARIABLE = (
    "{{ bos_token }}{{ messages }}{{ tools|tojson }}{{ documents }}"
    "{{ add_generation_prompt, enable_thinking }}"
)

TOKENS = " {{ bos_token, eos_token, unk_token, image_token, add_bos_token }}{{ tools }}"
NAMED = [{"name": name, "template": name + TOKENS} for name in ("rag", "tool_use", "default")]
OBJECT_TOKEN = {"content": "<object>", "lstrip": False, "normalized": False}
TOKEN_MAP = {"eos_token": "<map>", "unk_token": OBJECT_TOKEN}
# Each is a checkpoint's files.
FOLDERS: list[Json] = [
    {
        "tokenizer_config.json": {
            "chat_template": "string" + TOKENS,
            "bos_token": {"__type": "AddedToken", **OBJECT_TOKEN},
            "unk_token": None,
            "add_bos_token": False,
            "extra_special_tokens": {"image_token": "<image>"},
        }
    },
    {"tokenizer_config.json": {"chat_template": NAMED, "image_token": "<image>"}},
    {"tokenizer_config.json": {"chat_template": NAMED}, "chat_template.jinja": "file\r\n" + TOKENS},
    {"chat_template.jinja": "file" + TOKENS, "additional_chat_templates/tool_use.jinja": "tools"},
    {
        "tokenizer_config.json": {"chat_template": TOKENS, "bos_token": "<b>", "eos_token": "<e>"},
        "special_tokens_map.json": TOKEN_MAP,
        "chat_template.json": {"chat_template": "unused"},
    },
    {
        "tokenizer_config.json": {"chat_template": TOKENS, "added_tokens_decoder": {}},
        "special_tokens_map.json": TOKEN_MAP,
    },
]


def apply(tokenizer: Any, chat: Json, **options: Any) -> Any:
    settings = {"add_generation_prompt": True, **chat}
    settings.update(settings.pop("chat_template_kwargs", {}))
    return tokenizer.apply_chat_template(settings.pop("messages"), **settings, **options)


def as_texts(files: Json) -> dict[str, str]:
    return {
        name: body if isinstance(body, str) else json.dumps(body) for name, body in files.items()
    }


def load(files: Json) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Tokenizer(models.BPE()).save(f"{folder}/tokenizer.json")
        for name, text in as_texts(files).items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(text.encode())
        return AutoTokenizer.from_pretrained(folder)


def render(tokenizer: Any, template: str, chat: Json) -> Json:
    """The text is None where Jinja raises an error."""
    try:
        text = apply(tokenizer, chat, chat_template=template, tokenize=False)
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError):
        text = None
    return {"template": template, "text": text}


def printed(expressions: str) -> list[str]:
    return ["{{ " + line + " }}" for line in expressions.strip().splitlines()]


def main() -> None:
    plain = load({"tokenizer_config.json": {"bos_token": "<s>", "eos_token": "</s>"}})
    real = AutoTokenizer.from_pretrained(REAL_MODEL)
    chat = {"messages": [QUESTION], "chat_template_kwargs": VARIABLES}
    working = [render(plain, template, chat) for template in printed(EXPRESSIONS)]
    failing = [render(plain, template, chat) for template in printed(FAILING_EXPRESSIONS)]
    assert all(case["text"] is not None for case in working), working
    assert all(case["text"] is None for case in failing), failing

    # Chats are stored as text, which keeps their members' order.
    groups: dict[str, list[Any]] = {
        "construct_chat": [json.dumps(chat)],
        "constructs": working + failing + [render(plain, text, chat) for text in STATEMENTS],
        "chats": [
            {"chat": json.dumps(each), **render(plain, EVERY_VARIABLE, each)}
            for each in [*TEXT_CHATS, TOOL_CHAT]
        ],
        "folders": [
            {
                "files": as_texts(files),
                "text": apply(load(files), {"messages": [QUESTION]}, tokenize=False),
                "with_tools": apply(
                    load(files), {"messages": [QUESTION]}, tools=[], tokenize=False
                ),
            }
            for files in FOLDERS
        ],
        REAL_MODEL: [
            {"chat": json.dumps(each), "ids": apply(real, each, return_dict=False)}
            for each in TEXT_CHATS
        ],
    }
    members = [
        f'"{name}": [\n' + ",\n".join(json.dumps(case) for case in cases) + "\n]"
        for name, cases in groups.items()
    ]
    OUTPUT.write_text("{\n" + ",\n".join(members) + "\n}\n")


if __name__ == "__main__":
    main()
