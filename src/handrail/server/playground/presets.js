// The examples that each task starts from, by name.

const block = (text) => text.trim();

export const PRESETS = {
  "Support ticket": {
    task: "generate",
    source: block(`
{
  "type": "object",
  "properties": {
    "customer": {"type": "string", "maxLength": 30},
    "city": {"type": "string", "maxLength": 30},
    "product": {"type": "string", "maxLength": 30},
    "quantity": {"type": "integer", "minimum": 1, "maximum": 99},
    "problem": {"enum": ["broken", "late", "charged_twice"]},
    "wants_refund": {"type": "boolean"}
  },
  "required": [
    "customer", "city", "product",
    "quantity", "problem", "wants_refund"
  ]
}`),
    prompt:
      "Make a JSON record of this message: I am Ada Obi from Porto. " +
      "My order of 3 keyboards arrived broken. I want my money back.",
  },
  "Date": {
    task: "generate",
    kind: "regex",
    source: "(19|20)[0-9]{2}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])",
    prompt: "On what date did Apollo 11 land on the Moon?",
  },
  "Sentiment": {
    task: "generate",
    kind: "choice",
    source: "positive\nneutral\nnegative",
    prompt: "What is the sentiment of this review? The soup was cold and the waiter was rude.",
  },
  "Arithmetic": {
    task: "generate",
    kind: "ebnf",
    source: block(`
root   ::= term (" " [-+*/] " " term){1,3}
term   ::= number | "(" root ")"
number ::= [1-9] [0-9]{0,3}`),
    prompt: "Write an expression for the cost of 3 books at 12 euros each.",
  },
  "SQL": {
    task: "generate",
    kind: "lark",
    source: block(`
start: "SELECT " column (", " column)? " FROM users" filter? ";"
filter: " WHERE " column (" = " | " > " | " < ") NUMBER
column: "name" | "age" | "city"
NUMBER: /[0-9]{1,3}/`),
    prompt: "Write SQL for the names of users whose age is over 30.",
  },
  "Tagged answer": {
    task: "generate",
    kind: "structural_tag",
    source: block(`
{
  "type": "structural_tag",
  "format": {
    "type": "tag",
    "begin": "<cities>",
    "content": {
      "type": "json_schema",
      "json_schema": {
        "type": "array",
        "items": {"type": "string", "maxLength": 20},
        "minItems": 2,
        "maxItems": 3
      }
    },
    "end": "</cities>"
  }
}`),
    prompt: "Name three cities in Japan.",
  },
  "Invoice": {
    task: "extract",
    source: block(`
{
  "type": "object",
  "properties": {
    "vendor": {
      "type": "string",
      "description": "The company that sent the invoice"
    },
    "total": {"type": "number", "description": "Amount to pay"},
    "due": {
      "type": "string",
      "format": "date",
      "description": "When it must be paid"
    },
    "iban": {
      "type": ["string", "null"],
      "description": "Bank account"
    }
  },
  "required": ["vendor", "total", "due", "iban"]
}`),
    prompt: "Invoice from Weber GmbH for office chairs. Please pay 1.231,50 € by 5 March 2024.",
  },
  "Meeting": {
    task: "extract",
    source: block(`
{
  "type": "object",
  "properties": {
    "attendees": {"type": "array", "items": {"type": "string"}},
    "date": {"type": "string", "format": "date"},
    "city": {"type": ["string", "null"]}
  },
  "required": ["attendees", "date", "city"]
}`),
    prompt: "Ada Obi and Kenji Mori will meet in Leeds on June 3rd, 2025 to plan the launch.",
  },
  "Routing": {
    task: "classify",
    source: block(`
billing = Charges and refunds
bug = Something is broken
shipping = Where an order is`),
    prompt: "My card was charged twice. Please refund one of the payments.",
    instructions: "What is this message about?",
  },
  "Review": {
    task: "classify",
    source: "positive\nneutral\nnegative",
    prompt: "The soup was cold and the waiter was rude.",
    instructions: "What is the sentiment of this review?",
  },
  "Weather": {
    task: "tools",
    source: block(`
[
  {
    "type": "function",
    "function": {
      "name": "get_weather",
      "description": "Today's weather in a city",
      "parameters": {
        "type": "object",
        "properties": {
          "city": {"type": "string", "maxLength": 30},
          "unit": {"enum": ["celsius", "fahrenheit"]}
        },
        "required": ["city", "unit"]
      }
    }
  }
]`),
    prompt: "How warm is it in Porto, in celsius?",
  },
};
