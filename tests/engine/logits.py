"""Drives probe_logits, whose options are the engine's."""

import json
import subprocess

import torch


def probe(build, folder, ids, **options):
    command = [build / "tests/probe_logits", folder, json.dumps(options), *map(str, ids)]
    done = subprocess.run(command, capture_output=True, timeout=300)
    assert b"Sanitizer" not in done.stderr, done.stderr.decode()
    return done


def logits_of(build, folder, ids, **options):
    """[positions][vocabulary]"""
    done = probe(build, folder, ids, **options)
    assert done.returncode == 0, done.stderr.decode()
    return torch.frombuffer(bytearray(done.stdout), dtype=torch.float32).reshape(len(ids), -1)
