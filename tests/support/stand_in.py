"""A stand-in for an OpenAI-compatible server on loopback, which knows the toy task and fails on demand."""

import json
import math
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tiny


class StandIn(ThreadingHTTPServer):
    """`fault` takes a request's number and body, and returns a status, "stall", "garbage" or None."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.features, self.fault = {"logprobs", "response_format"}, lambda number, body: None
        self.requests, self.keys, self.lock, self.closing = [], set(), threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_close(self):
        self.closing.set()
        self.shutdown()
        super().server_close()

    def choice(self, body):
        text = body["messages"][-1]["content"]
        if "Write a new instruction" in text:
            return {"message": {"content": f"Judge the mood, in way {body['seed']}."}}
        if "weather" in text:
            return {"message": {"content": "I cannot tell."}}
        said, other = ["positive", "negative"][:: 1 if any(word in text for word in tiny.GOOD) else -1]
        if self.features & body.keys() == {"response_format"}:
            return {"message": {"content": json.dumps({"label": said})}}
        tops = [{"token": said, "logprob": math.log(0.72)}, {"token": other[:3], "logprob": math.log(0.08)}]
        logprobs = {"content": [tops[0] | {"top_logprobs": tops}]}
        return {"message": {"content": said}, "logprobs": logprobs if self.features & body.keys() else None}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(body)
            server.keys.add(key := self.headers["Authorization"])
            number = len(server.requests)
        fault = server.fault(number, body)
        if fault == "stall":
            server.closing.wait()
            return
        answer = {"error": {"message": f"No, {key}."}} if fault else {"choices": [server.choice(body)]}
        content = b"<html>" if fault == "garbage" else json.dumps(answer).encode()
        self.send_response(fault if isinstance(fault, int) else 200)
        headers = {"Content-Type": "application/json", "Content-Length": len(content), "Retry-After-Ms": 1}
        for name, value in (headers | {"Location": f"{server.url}/elsewhere"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
