"""Chat logs, as a product would write them."""

import json

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "search",
            "description": "Search the catalogue.",
            "parameters": {"type": "object", "properties": {"query": {"type": "string"}}},
        },
    }
]


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def conversation(number, reply="Logged reply."):
    messages = [
        said("system", "Be brief."),
        said("user", f"Describe {number}."),
        said("assistant", f"It is number {number}."),
        said("user", f"Go on. Describe {number}."),
    ]
    return {"messages": messages + [said("assistant", reply)] * bool(reply)}


def write_log(path, rows):
    lines = [row if isinstance(row, str) else json.dumps(row) for row in rows]
    path.write_text("".join(line + "\n" for line in lines))
    return path
