"""A scripted Unity player. It writes the wire's bytes itself, so it shares no schema with the trainer.

Run as a program, it stands in for a build: each agent observes [seed, agent, step, last action].
"""

import itertools
import json
import os
import struct
import sys
import time
from pathlib import Path

import grpc

METHOD = "/communicator_objects.UnityToExternalProto/Exchange"


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def whole(number, value):
    return varint(number << 3) + varint(value) if value else b""


def single(number, value):
    return varint(number << 3 | 5) + struct.pack("<f", value) if value else b""


def part(number, data):
    data = data.encode() if isinstance(data, str) else data
    return varint(number << 3 | 2) + varint(len(data)) + data


def wholes(number, values):
    return part(number, b"".join(map(varint, values))) if len(values) else b""


def sensor(values, shape=None, properties=(), mapping=(), goal=False):
    """`values` are floats, or the bytes of PNGs."""
    if isinstance(values, bytes):
        data = whole(2, 1) + part(3, values)
    else:
        data = part(4, part(1, struct.pack(f"<{len(values)}f", *values)) if len(values) else b"")
    shape = [len(values)] if shape is None else shape
    return wholes(1, shape) + data + wholes(5, mapping) + wholes(6, properties) + whole(7, goal)


def info(agent, *sensors, reward=0, done=False, interrupted=False, forbidden=(), group=0, group_reward=0):
    """A sensor may be a list of floats. With none, the agent observes its id."""
    sensors = [sensor(each) if isinstance(each, list) else each for each in sensors or [[agent]]]
    flags = single(7, reward) + whole(8, done) + whole(9, interrupted) + whole(10, agent)
    observations = b"".join(part(13, each) for each in sensors)
    return flags + wholes(11, forbidden) + observations + whole(14, group) + single(15, group_reward)


def brain(key, continuous=0, branches=()):
    return part(7, key) + part(9, whole(1, continuous) + whole(2, len(branches)) + wholes(3, branches))


def message(output=None, status=200):
    return part(1, whole(1, status)) + (b"" if output is None else part(2, output))


def greeting(version="1.5.0", package="3.0.0"):
    return message(part(2, part(1, "AcademySingleton") + part(2, version) + part(7, package)))


def step(infos, brains=(), side=b""):
    lists = {key: b"".join(part(1, each) for each in listed) for key, listed in infos.items()}
    entries = b"".join(part(2, part(1, key) + part(2, listed)) for key, listed in lists.items())
    announced = part(2, b"".join(part(5, each) for each in brains)) if brains else b""
    return message(part(1, entries + (part(3, side) if side else b"")) + announced)


def read_varint(data, at):
    value = shift = 0
    while data[at] & 128:
        value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def fields(data, *path):
    """Return the values at a path of field numbers."""
    found, at = [], 0
    while at < len(data):
        tag, at = read_varint(data, at)
        value, at = read_varint(data, at)
        if tag & 7 == 2:
            value, at = data[at : at + value], at + value
        if tag >> 3 == path[0]:
            found += fields(value, *path[1:]) if path[1:] else [value]
    return found


def actions(reply, number=6):
    """By key, each agent's continuous actions; with 7 its discrete ones, and with 1 the old field."""

    def values(data):
        if number != 7:
            return list(struct.unpack(f"<{len(data) // 4}f", data))
        value, at = read_varint(data, 0)
        return [value, *(values(data[at:]) if data[at:] else [])]

    return {
        fields(entry, 1)[0].decode(): [values(fields(each, number)[0]) for each in fields(entry, 2, 1)]
        for entry in fields(reply, 3, 1, 1)
    }


def dial(port, host="localhost"):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(f"{host}:{port}", options)


def main(args):
    """`--script` is JSON: by the player's seed, what to do at which step, as {"7": ["crash", 2]}."""
    option = dict(itertools.pairwise(args))
    script = json.loads(option.get("--script", "{}"))
    notes = {"pid": os.getpid(), "args": args}
    if script.get("start") == "exit":
        sys.exit(3)
    if script.get("start") == "hang":
        Path(option["-logFile"]).write_text(json.dumps(notes))
        time.sleep(60)
    call = dial(option["--mlagents-port"]).unary_unary(METHOD)
    [seed] = fields(call(greeting()), 3, 2, 1) or [0]
    notes["side"] = fields(call(message()), 3, 1, 5)[0].hex()
    Path(option["-logFile"]).write_text(json.dumps(notes))
    mishap, at = script.get(str(seed), (None, None))
    last = [[0], [0]]
    for count in range(10**6):
        if count == at and mishap == "dawdle":
            time.sleep(1)
        elif count == at:
            if mishap == "hang":
                time.sleep(60)
            if mishap == "quit":
                call(message(status=400))
            os._exit(9)
        infos = [info(agent, [seed, agent, count, *last[agent]], reward=1) for agent in range(2)]
        reply = call(step({"Ball?team=0": infos}, [brain("Ball?team=0", 1)] * (count == 0)))
        if fields(reply, 1, 1) != [200]:
            Path(option["-logFile"]).write_text(json.dumps(notes | {"quit": True}))
            return
        last = actions(reply)["Ball?team=0"]


if __name__ == "__main__":
    main(sys.argv[1:])
