// Runs one task through Vercel's AI SDK, and prints its result as JSON.
// Usage: node vercel.mjs URL PROTOCOL TASK whole|streamed PROMPT
import {createAnthropic} from "@ai-sdk/anthropic";
import {createOpenAI} from "@ai-sdk/openai";
import {Output, generateText, stepCountIs, streamText, tool} from "ai";
import {z} from "zod";

globalThis.AI_SDK_LOG_WARNINGS = false;  // They would go to standard output.
const [url, protocol, task, way, prompt] = process.argv.slice(2);
const settings = {baseURL: `${url}/v1`, apiKey: "none"};
const model = {
  responses: () => createOpenAI(settings)("default"),
  chat: () => createOpenAI(settings).chat("default"),
  messages: () => createAnthropic(settings)("default"),
}[protocol]();
const city = z.enum(["Porto", "Osaka"]);
const common = {model, prompt, temperature: 0, maxRetries: 0};

async function ask(request) {
  if (way === "whole") return generateText({...common, ...request});
  const result = streamText({...common, ...request});
  for await (const part of result.fullStream) if (part.type === "error") throw part.error;
  return result;
}

if (task === "structured") {
  const result = await ask({output: Output.object({schema: z.object({city})})});
  console.log(JSON.stringify(await result.output));
} else {
  const asked = [];
  const weather = tool({
    description: "Get the weather in a city.",
    inputSchema: z.object({city}),
    execute: async (input) => (asked.push(input.city), "It is sunny."),
  });
  const result = await ask({
    tools: {weather},
    stopWhen: stepCountIs(2),
    prepareStep: ({stepNumber}) => ({toolChoice: stepNumber ? "auto" : "required"}),
  });
  console.log(JSON.stringify({asked, text: await result.text}));
}
