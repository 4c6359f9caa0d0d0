"""An expense report in Python. It has two bugs, and needs one package from the index."""

FILES = {
    ".gitignore": "__pycache__/\n.venv/\n",
    "README.md": """\
# spend

Sums a CSV file of expenses by month.

    python3 -m spend data/2024.csv
    python3 -m spend.web data/2024.csv 8000
    python3 -m unittest
""",
    "pyproject.toml": '[project]\nname = "spend"\nversion = "0.3.0"\nrequires-python = ">=3.9"\n',
    "requirements.txt": "greeting==1.0\n",
    "data/2023.csv": "date,category,amount\n2023-01-09,food,8.00\n2023-12-24,gifts,45.50\n",
    "data/2024.csv": """\
date,category,amount
2024-01-03,food,19.99
2024-01-15,rent,"1,200.00"
2024-02-02,food,4.35
2024-02-11,travel,86.10
2024-02-19,travel,-20.05
""",
    "spend/__init__.py": '__version__ = "0.3.0"\n',
    "spend/money.py": '''\
def parse_amount(text):
    """Returns cents."""
    return int(float(text.replace(",", "")) * 100)


def fmt(cents):
    sign = "-" if cents < 0 else ""
    return f"{sign}{abs(cents) // 100}.{abs(cents) % 100:02}"
''',
    "spend/report.py": """\
import csv
import os
from collections import Counter

from spend.money import fmt, parse_amount


def load(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def by_month(rows):
    totals = Counter()
    for row in rows:
        # TODO: check the date's format
        totals[row["date"][5:7]] += parse_amount(row["amount"])
    return dict(totals)


def render(totals):
    return "\\n".join(f"{month} {fmt(cents)}" for month, cents in sorted(totals.items()))
""",
    "spend/__main__.py": """\
import argparse

from spend import report

parser = argparse.ArgumentParser("spend")
parser.add_argument("file")
args = parser.parse_args()
totals = report.by_month(report.load(args.file))
print(report.render(totals))
""",
    "spend/web.py": """\
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import greeting

from spend import report


def page(path):
    return f"{greeting.TEXT}\\n{report.render(report.by_month(report.load(path)))}\\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(page(sys.argv[1]).encode())


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
    print("listening on", server.server_port, flush=True)
    server.serve_forever()
""",
    "tests/__init__.py": "",
    "tests/test_money.py": """\
import unittest

from spend.money import fmt, parse_amount


class Money(unittest.TestCase):
    def test_cents_are_exact(self):
        self.assertEqual(parse_amount("19.99"), 1999)

    def test_thousands(self):
        self.assertEqual(parse_amount("1,200.00"), 120000)

    def test_refund(self):
        self.assertEqual(fmt(-5), "-0.05")
""",
    "tests/test_report.py": """\
import unittest

from spend import report


class Report(unittest.TestCase):
    def test_years_are_kept_apart(self):
        rows = [{"date": f"{year}-01-05", "amount": "1"} for year in (2023, 2024)]
        self.assertEqual(report.by_month(rows), {"2023-01": 100, "2024-01": 100})
""",
    "tests/test_web.py": """\
import unittest

from spend import web


class Web(unittest.TestCase):
    def test_page(self):
        self.assertIn("45.50", web.page("data/2023.csv"))
""",
}
