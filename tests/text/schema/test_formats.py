"""Formats admit their usual strings, and only what the format checker takes."""

import pytest

from text.schema.reference import spell

SAMPLES = {
    "date-time": "2024-02-29T23:59:59Z 1999-12-31T00:00:00.123456+05:30 2023-02-29T00:00:00Z "
    "2024-01-01T24:00:00Z 2024-01-01T00:00:00 2024-01-01T00:00:00+24:00 2024-01-01",
    "date": "0001-01-01 9999-12-31 0000-01-01 2024-1-1 20240101 2024-13-01",
    "time": "00:00:00Z 23:59:59.5-08:00 12:60:00Z 12:00:00 12:00Z",
    "duration": "P1Y2M3DT4H5M6S PT30M P2W P1Y3D PT1H5S P PT P1H 1D",
    "email": "a@example.com first.last+tag@mail.example-one.org example.com",
    "idn-email": "a@example.com a",
    "hostname": f"localhost a-b.example.com 3.example -a.com a-.com a..b a_b {'a' * 63} {'a' * 64} "
    f"{'a.' * 126}a {'a.' * 127}a",
    "idn-hostname": "example.com ab--c.com -a",
    "ipv4": "0.0.0.0 255.255.255.255 192.168.1.20 256.0.0.1 1.2.3 01.2.3.4",
    "ipv6": ":: ::1 1:: 2001:db8::8a2e:370:7334 1:2:3:4:5:6:7:8 ::ffff:1.2.3.4 1:2:3:4:5:6:7:: "
    "1:2:3:4:5:6:7 1::2::3 12345:: 1:2:3:4:5:6:7:8:9 ::1%eth0",
    "uuid": "123e4567-e89b-12d3-A456-426614174000 123e4567e89b12d3a456426614174000 123e4567",
    "uri": "https://user:pw@example.com:8080/a/b%20c?q=1&r=[#top https://example.com "
    "http://[::1]/ http://10.0.0.1:65535/a?b=c#d mailto:a@example.com urn:isbn:1 file:///etc/a "
    "s3://my-bucket/key /relative http://a/%zz example.com",
    "iri": "https://example.com/a a",
    "uri-reference": "https://example.com //example.com/a /a/b ../a a?b #c 1:a %",
    "iri-reference": "../a \\",
    "uri-template": "https://example.com/{id}/a{?q,page} {+path:6}{/list*} {a {}",
    "json-pointer": "/ /a/0 /a~1b~0 a /~2",
    "relative-json-pointer": "0 1/a 2# /a 01",
    "regex": r"^[a-z0-9_]+\.(?:jpg|png)$ \d{3}-\d+? ( a** [z-a]",
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_format_admits_the_valid_samples(compiler, name):
    schema = {"type": "string", "format": name}
    compiler.agrees(schema, SAMPLES[name].split())
    compiler.walk(schema, walks=20 if name.startswith("iri") else 300, seed=1)


def test_months_have_their_lengths_and_leap_years_their_day(compiler):
    days = [f"2023-{month:02}-{day:02}" for month in range(14) for day in range(33)]
    leaps = [f"{year:04}-02-29" for year in [*range(1890, 2110), *range(0, 10000, 100)]]
    compiler.agrees({"format": "date"}, days + leaps)


def test_formats_meet_other_keywords_and_each_other(compiler):
    dates = ["2024-05-01", "2023-05-01", "2024-05-32", "2024-05-01T00:00:00Z", "1.2.3.4", "::1"]
    compiler.agrees({"format": "date", "pattern": "^2024"}, dates)
    for names in ["date", "date-time"], ["ipv4", "ipv6"]:
        compiler.agrees({"oneOf": [{"type": "string", "format": name} for name in names]}, dates)
    assert "No value" in compiler.error({"type": "string", "format": "uuid", "maxLength": 35})


@pytest.mark.parametrize("name", ["path", "password", "binary", "int32", ""])
def test_an_unknown_format_is_an_annotation(compiler, name):
    texts = [spell("any thing\n"), spell(2**40)]
    assert compiler.admitted({"format": name}, texts) == texts
