"""Writes event files with TensorBoard's own message classes."""

import json
import struct

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto

from bridge.parsing.records import masked_crc

START = 1_700_000_000.0


def framed(event):
    data = event if isinstance(event, bytes) else event.SerializeToString()
    length = struct.pack("<Q", len(data))
    return length + struct.pack("<I", masked_crc(length)) + data + struct.pack("<I", masked_crc(data))


def _event(step, time, **value):
    return Event(step=step, wall_time=START + step if time is None else time, summary=Summary(value=[value]))


def scalar(tag, step, value, time=None):
    return _event(step, time, tag=tag, simple_value=value)


def tensor(tag, step, plugin="scalars", time=None, **fields):
    metadata = plugin and SummaryMetadata(plugin_data={"plugin_name": plugin})
    return _event(step, time, tag=tag, tensor=TensorProto(**fields), metadata=metadata)


def trainer_arguments(time=None, **arguments):
    text = json.dumps({"output_dir": "output", **arguments}).encode()
    return tensor("args/text_summary", 0, "text", time, dtype=7, string_val=[text])


def purge(step):
    return Event(step=step, wall_time=START + step, session_log=SessionLog(status=SessionLog.START))


def write_events(folder, events, started=START):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"events.out.tfevents.{started:.0f}.host.1.0"
    with open(path, "wb") as file:
        file.write(framed(Event(wall_time=started, file_version="brain.Event:2")))
        file.writelines(map(framed, events))
    return path
