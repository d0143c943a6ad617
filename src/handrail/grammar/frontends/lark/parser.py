# cython: language_level=3, infer_types=True
"""Parses llguidance's dialect of Lark."""

import re
import string

import cython

from handrail.errors import GrammarError
from handrail.grammar.context import Context
from handrail.grammar.frontends.ebnf.operands import token_reference
from handrail.grammar.frontends.ebnf.options import Options
from handrail.grammar.frontends.lark import directives, indentation, parameters, terminals
from handrail.grammar.frontends.lark.parametric import Call, Guard, Instances
from handrail.grammar.frontends.lark.rivals import Rivals
from handrail.grammar.frontends.lark.templates import Argument, Templates
from handrail.grammar.regular import combinations
from handrail.grammar.terms import Term

if not cython.compiled:
    from handrail.grammar.cfg.nodes import EMPTY, Node, Text, choice, loop, sequence
    from handrail.grammar.frontends.ebnf.cursor import Cursor, Rules
    from handrail.grammar.frontends.lark.contexts import Use
    from handrail.grammar.frontends.lark.lexer import Lexer

# A line break is a token, which takes the blank lines after it, unless the next line starts
# with `|`. A closing quote or slash is optional, so that a missing one never causes a rescan.
_SCANNER = re.compile(
    r"""[ \t\r]*+(?:(?:\#|//)[^\n]*+)?+(?:\n\s*+(?:(?:\#|//)[^\n]*+\s*+)*+(?=\|))?+
    ( [(|)] | [A-Za-z_]\w*+(?:-(?!>)\w*+)*+
    | "[^"\\\n]*+(?:\\.[^"\\\n]*+)*+(?:"(?:i\b)?)?
    | \n\s*+(?:(?:\#|//)[^\n]*+\s*+)*+
    | /[^/\\]*+(?:\\[\s\S][^/\\]*+)*+(?:/[imslux]*+)?
    | 0x\w++ | -?\d++(?:\.\d++)?+(?:[eE][-+]?\d++)?+
    | [%@][\w-]++ | <[^<>\s]++> | :: | \.\. | -> | .?
    )""",
    re.VERBOSE | re.ASCII,
)
_NAME_STARTS = frozenset(string.ascii_letters + "_")
_ENDS = cython.declare(frozenset, frozenset(("", "|", ")", "]", "}", "&", ":", "->", "%if")))
_SUFFIXES = cython.declare(frozenset, frozenset("*+?{~"))
_LEXER_FEATURES = frozenset(("%ignore", "%declare", "lazy", "stop", "suffix", "::"))


def lower_lark(text: str, context: Context) -> Term:
    """The normalized term of a grammar that starts at `start`."""
    cursor = Cursor(text, _SCANNER, context)
    parser = Parser(cursor, not _LEXER_FEATURES.isdisjoint(cursor.tokens))
    try:
        root = parser.grammar("")
    except GrammarError as error:
        raise cursor.located(error, cursor.index) from None
    except RecursionError:
        cursor.fail("the grammar is nested too deeply", cursor.index)
    return parser.lowered(root)


@cython.cfunc
def _is_name(token: str) -> cython.bint:
    return token[:1] in _NAME_STARTS


@cython.cfunc
def _is_terminal(name: str) -> cython.bint:
    char: cython.Py_UCS4
    for char in name:
        if char != "_":
            return cython.cast(cython.Py_UCS4, char).isupper()
    return False


@cython.final
@cython.cclass
class Parser:
    """Reads one grammar; a nested `%lark` has a parser of its own."""

    cursor: Cursor
    rules: Rules
    lexer: Lexer
    instances: Instances | None
    templates: Templates
    arguments: dict[str, Argument]  # of the template that is being parsed
    operands: dict[str, Node]
    stops: dict[Node, str]
    uses_lexer: cython.bint  # whether terminals need one, as they do with ignored text
    indents: cython.bint  # whether _INDENT is declared
    lexical: cython.bint  # inside a single lexeme
    in_terminal: cython.bint
    in_parametric: cython.bint
    base: cython.Py_ssize_t  # the cursor's depth outside all of this grammar's brackets

    def __init__(self, cursor: Cursor, uses_lexer: bool) -> None:
        self.cursor = cursor
        self.rules = Rules(cursor)
        self.lexer = Lexer(cursor.context)
        self.templates = Templates(cursor)
        self.arguments, self.operands, self.stops = {}, {}, {}
        self.uses_lexer = uses_lexer
        self.base = cursor.depth

    def lowered(self, root: Node) -> Term:
        return self.rules.lowered("start", root)

    def grammar(self, closer: str) -> Node:
        """Parse statements up to `closer`, and return the start rule with its terminals finished.

        Templates are expanded last, since a use may come before the definition.
        """
        cursor, lexer = self.cursor, self.lexer
        first = cursor.index
        while cursor.peek() not in (closer, ""):
            if cursor.peek().startswith("\n"):
                cursor.index += 1
                continue
            self._statement()
            if cursor.peek() != closer and not cursor.peek().startswith("\n"):
                cursor.unexpected("the end of the line")
        self.in_parametric = False
        for name, arguments in self.templates.unparsed():
            self.arguments = arguments
            self.rules.define(name, cursor.index, self._alternatives())
        start = self.rules.entry("start", first)
        if not self.uses_lexer:
            return start
        is_plain = not lexer.lazy and self.instances is None and "max_chars" not in cursor.tokens
        names = [name for name in self.rules.nodes if not (_is_terminal(name) or ":" in name)]
        rules = [self.rules.nodes[name] for name in names]
        if self.indents:
            return lexer.whole(self._indented([start, *rules], is_plain), not closer)
        lexer.finish([start, *rules] if is_plain else [], None)
        if lexer.lazy:
            start = Rivals(lexer, rules, self.stops).applied(start)
        if self.instances is not None:
            self.instances.finish(rules)
        return lexer.whole(start, not closer)

    def _indented(self, rules: list[Node], is_plain: bool) -> Node:
        index = self.cursor.tokens.index("%declare")
        if not is_plain:
            self.cursor.refuse("indentation beside lazy rules, parameters or max_chars", index)
        try:
            self.lexer.finish(rules, indentation.newline_terminal(self.rules))
            return indentation.indented(rules[0], self.lexer)
        except GrammarError as error:
            raise self.cursor.located(error, index) from None

    @cython.cfunc
    def _statement(self) -> None:
        cursor = self.cursor
        token, index = cursor.peek(), cursor.index
        if token == "%import":
            terminals.read_import(cursor, self.rules)
        elif token == "%ignore":
            cursor.index += 1
            self.lexer.ignored.append(terminals.sealed(cursor, index, self._terminal()))
        elif token == "%declare":
            self.indents |= indentation.read_declaration(cursor, self.rules)
        elif token in ("%llguidance", "%grammar_options"):
            self.lexer.options |= directives.grammar_options(cursor)
        elif token.startswith("%") and len(token) > 1:
            cursor.refuse(token[:40], index)
        else:
            while cursor.peek() in ("?", "!"):  # these only shape a parse tree
                cursor.index += 1
            self._definition()

    @cython.cfunc
    def _definition(self) -> None:
        """Parse a rule, a terminal or a template, with its priority, options and parameter."""
        cursor = self.cursor
        index = cursor.index
        if not _is_name(cursor.peek()):
            cursor.unexpected("the name of a rule or a terminal")
        name = cursor.take()
        options = parametric = None
        is_template = cursor.peek() == "{" and not _is_terminal(name)
        names = self.templates.read_parameters() if is_template else []
        while not cursor.accept(":"):
            if cursor.accept("."):  # a priority only picks among parse trees
                if not cursor.take().lstrip("-").isdigit():
                    cursor.fail("a priority is a whole number", cursor.index - 1)
            elif is_template:
                cursor.unexpected("':'")
            elif not (_is_terminal(name) or options) and cursor.accept("["):
                options = self._options(index)
            elif not (_is_terminal(name) or parametric) and cursor.accept("::"):
                cursor.expect("_")
                name += "::_"
                parametric = self.rules.mention(name, index)
                self._instances().parametrics.append(parametric)
            else:
                cursor.unexpected("':'")
        if is_template:
            self.templates.define(name, index, names)
            return
        self.in_parametric = parametric is not None
        if _is_terminal(name):
            body = terminals.sealed(cursor, index, self._terminal())
        else:
            body = self._alternatives() if options is None else self._body(options)
        self.rules.define(name, index, body)

    def _instances(self) -> Instances:
        if self.instances is None:
            self.instances = Instances(self.cursor.context)
        return self.instances

    @cython.cfunc
    def _terminal(self) -> Node:
        self.lexical = self.in_terminal = True
        body = self._alternatives()
        self.lexical = self.in_terminal = False
        return body

    def _options(self, index: int) -> Options:
        cursor = self.cursor
        options = Options(cursor, index)
        while True:
            option = cursor.take()
            if option in ("stop", "suffix"):
                if options.marker is not None:
                    cursor.fail("a rule has one suffix or one stop", cursor.index - 1)
                cursor.expect("=")
                self.lexical = self.in_terminal = True
                marker = self._atom(cursor.peek())
                self.lexical = self.in_terminal = False
                options.marker = None if isinstance(marker, Text) and not marker.text else marker
                if option == "stop" and isinstance(marker, Text):
                    self.stops[self.rules.mention(cursor.tokens[index], index)] = marker.text
            else:
                options.read(option, cursor, cursor.index - 1)
            if not cursor.accept(","):
                break
        cursor.expect("]")
        return options

    def _body(self, options: Options) -> Node:
        """The body of a rule that has options."""
        if self.in_parametric and (options.is_lexical or options.max_chars is not None):
            extension = "lazy, stop, suffix or max_chars on a parametric rule"
            self.cursor.refuse(extension, options.index)
        if options.is_lexical:
            self.lexical = True
            body = self._alternatives()
            self.lexical = False
            return self.lexer.lazy_terminal(options.apply(body), body, options.marker or EMPTY)
        body = self._alternatives()
        if options.max_chars is not None and isinstance(body, Use):
            return self.lexer.terminal(options.apply(cython.cast(Use, body).operand))
        trimmed = self.lexer.trimmed(body)
        if trimmed is None:
            return options.apply(body)
        return sequence([options.apply(trimmed), self.lexer.skip])

    @cython.cfunc
    def _next(self) -> str:
        """The token at the cursor. Inside brackets, an expression runs on over lines."""
        cursor = self.cursor
        if cursor.depth > self.base and cursor.peek().startswith("\n"):
            cursor.index += 1
        return cursor.peek()

    @cython.cfunc
    def _alternatives(self) -> Node:
        options = [self._alternative()]
        while self._next() == "|":
            self.cursor.index += 1
            options.append(self._alternative())
        if len(options) == 1:
            return options[0]
        return choice(
            self.lexer.grouped(options) if self.uses_lexer and not self.lexical else options
        )

    @cython.cfunc
    def _alternative(self) -> Node:
        cursor = self.cursor
        node = self._sequence()
        if cursor.peek() == "&":
            index, parts = cursor.index, [node]
            if not self.lexical:
                cursor.fail("& is for terminals, whose names are in upper case", index)
            while cursor.accept("&"):
                parts.append(self._sequence())
            node = terminals.combined(cursor, index, parts, combinations.intersection)
        if cursor.accept("->"):  # an alias only names a parse tree
            if not _is_name(cursor.peek()):
                cursor.unexpected("an alias")
            cursor.index += 1
        if cursor.accept("%if"):
            if not self.in_parametric or self.lexical:
                cursor.fail("%if needs a rule with a parameter, as in `name::_`", cursor.index - 1)
            node = Guard(node, parameters.condition(cursor))
        return node

    @cython.cfunc
    def _sequence(self) -> Node:
        items: list[Node] = []
        while True:
            token = self._next()
            if token in _ENDS or token.startswith("\n"):
                return sequence(items) if len(items) != 1 else items[0]
            items.append(self._item(token))

    @cython.cfunc
    def _item(self, token: str) -> Node:
        cursor = self.cursor
        node = self._atom(token)
        if cursor.peek() not in _SUFFIXES:
            return node
        index = cursor.index
        if cursor.peek() == "~" and cursor.peek(1).isdigit():
            cursor.index += 1
            low = cursor.number()
            node = cursor.counted(node, low, cursor.number() if cursor.accept("..") else low, index)
        return cursor.quantified(node)

    @cython.cfunc
    def _atom(self, token: str) -> Node:
        """Parse a group, a call or a terminal. In a rule, a terminal becomes a `Use`."""
        cursor = self.cursor
        index = cursor.index
        node = self.operands.get(token)
        if node is not None and cursor.peek(1) != "..":
            cursor.index += 1
        elif token in ("(", "["):
            cursor.index += 1
            cursor.enter()
            node = self._alternatives()
            cursor.leave(")" if token == "(" else "]")
            return node if token == "(" else loop(node, 0, 1)
        elif _is_name(token) and not _is_terminal(token):
            return self._call()
        else:
            node = self._operand(token)
            if cursor.index == index + 1 and not token.startswith(("<", "/")):
                self.operands[token] = node
        if self.lexical or not self.uses_lexer or node is EMPTY:
            return node
        return self.lexer.terminal(node)

    @cython.cfunc
    def _operand(self, token: str) -> Node:
        """Anything after which ignored text may come."""
        cursor = self.cursor
        index = cursor.index
        if token.startswith('"'):
            return terminals.string(cursor)
        if token.startswith("/"):
            return terminals.regex(cursor, self.lexical)
        if _is_name(token):
            return self.rules.mention(cursor.take(), index)
        if token == "%regex":
            return directives.structured_regex(cursor)
        if token.startswith("@"):
            cursor.refuse("a reference to another grammar by @name", index)
        if token == "%int_ranges":
            cursor.refuse(token, index)
        if cursor.accept("~"):
            lexical, self.lexical = self.lexical, True
            cursor.enter()
            parts = [self._atom(cursor.peek())]
            cursor.depth -= 1
            self.lexical = lexical
            return terminals.combined(cursor, index, parts, terminals.negation)
        if not (token in ("%json", "%lark") or (token.startswith("<") and len(token) > 2)):
            cursor.unexpected("a string, a pattern, a name or a group")
        if self.in_terminal:
            cursor.fail(f"{token[:40]} belongs in a rule, whose name is in lower case", index)
        if token == "%json":
            return directives.json_value(cursor)
        cursor.index += 1
        if token != "%lark":
            return token_reference(cursor, index)
        cursor.expect("{")
        cursor.enter()
        node = Parser(cursor, self.uses_lexer).grammar("}")
        cursor.leave("}")
        return node

    @cython.cfunc
    def _call(self) -> Node:
        cursor = self.cursor
        index, name = cursor.index, cursor.peek()
        if self.lexical:
            reason = "a terminal, or a rule with lazy, stop or suffix, cannot use the rule"
            cursor.fail(f"{reason} {name[:40]!r}", index)
        callee = self._callee()
        if isinstance(callee, range):
            after, cursor.index = cursor.index, callee.start
            node = self._atom(cursor.peek())
            cursor.index = after
            return node
        if not cursor.accept("::"):
            return self.rules.mention(callee, index)
        parametric = self.rules.mention(name + "::_", index)
        if self.in_parametric:
            return Call(parametric, parameters.update(cursor))
        return self._instances().entry(parametric, cursor.number(parameters.ALL_BITS))

    @cython.cfunc
    def _callee(self) -> Argument:
        """What the name at the cursor stands for, with the arguments after it if it has any."""
        cursor = self.cursor
        index, name = cursor.index, cursor.take()
        callee = self.arguments.get(name, name)
        if cursor.peek() != "{" or cursor.peek(1).isdigit() or cursor.peek(1) == ",":
            return callee
        cursor.index += 1
        cursor.enter()
        arguments = [self._argument()]
        while cursor.accept(","):
            arguments.append(self._argument())
        cursor.leave("}")
        if not isinstance(callee, str):
            cursor.fail(f"{name[:40]!r} is given a terminal, but is used as a template", index)
        return self.templates.rule_for(callee, arguments, index)

    @cython.cfunc
    def _argument(self) -> Argument:
        token, start = self._next(), self.cursor.index
        if _is_name(token) and not _is_terminal(token):
            return self._callee()
        self._operand(token)
        return range(start, self.cursor.index)
