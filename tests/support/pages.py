"""A clinic in this process, with accounts, and what a browser would do with its pages' HTML."""

import html
import re

from ocupipe.clinic.accounts import Accounts
from ocupipe.model.people import Actor
from support.bench import Bench
from support.screening import FILES

PASSWORD = "correct horse"
PEOPLE = {"Vic": "viewer", "Ann": "grader", "Bob": "grader", "Ada": "admin"}
GROWN, REFUSED = "0819_20260301_OD.png", "77_20260302_OS.png"
VISIT = "/visit?id=0819&day=2026-03-01"
# A stranger's subject, with every type of shape.
MARKS = """
from ocupipe import Curve, Ellipse, Measurement, Measurer, Outline, Point, Quantity, Structure, Subject, hookimpl

class Sizes(Measurer):
    name = "mark-sizes"
    subject = "marks"
    quantities = (Quantity("blot_share", "Blot over ring"),)

    def measure(self, photo, finding):
        return [Measurement("blot_share", finding.shapes["blot"].height / finding.shapes["ring"].height)]

class Marks(Subject):
    name = "marks"
    label = "Marks"
    structures = (
        Structure("ring", Ellipse, (1, 2, 3)),
        Structure("blot", Outline, inside="ring"),
        Structure("crease", Curve, optional=True),
        Structure("spot", Point, optional=True),
    )
    own_measurers = (Sizes(),)

@hookimpl
def ocupipe_plugins():
    return [Marks]
"""


class Ward(Bench):
    def __init__(self, root):
        (root / "plugins").mkdir(exist_ok=True)
        (root / "plugins/marks.py").write_text(MARKS)
        (root / "in").mkdir(exist_ok=True)
        super().__init__(root)

    def fill(self):
        self.drop_all(FILES)
        for name, role in PEOPLE.items():
            self.accounts.add(name, role, PASSWORD)

    @property
    def accounts(self):
        return Accounts(self.clinic, Actor("the test"))

    def without_accounts(self):
        for name in PEOPLE:
            self.accounts.remove(name)

    def address(self, path):
        return f"/capture/{self.result(path).capture.id}/quick"


def hidden_fields(page):
    return {
        name: html.unescape(value)
        for name, value in re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text)
    }


def submit(client, address, shown=None, **fields):
    """Send the form of the page at this address, as it was `shown` or is now."""
    return client.post(address, data=hidden_fields(shown or client.get(address)) | fields, follow_redirects=True)


def signed_in(app, name, password=PASSWORD):
    client = app.test_client()
    assert submit(client, "/sign-in", name=name, password=password).status_code == 200
    return client


def words(page):
    spaced = re.sub(r"(?s)<script.*?</script>|</(td|th|dd|dt|li|p|small)>", " ", page.text)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())


def links(page, text):
    return [html.unescape(each) for each in re.findall(rf'href="([^"]*)"[^>]*>\s*{text}', page.text)]


def rows(page):
    """The address of each row of a list."""
    return links(page, '<span class="whom">')
