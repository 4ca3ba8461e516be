"""Methods for the other things that a clinic may run on the probe's images."""

from ocupipe import Finding, FlagRule, Measurement, Method, Quantity, Ungradable, hookimpl


class Constant(Method):
    """Measures every image in the same way, or refuses every image for one `cause`."""

    name = "constant"
    quantities = (
        Quantity("grade", "Grade", categories=("none", "severe")),
        Quantity("bulge", "Bulge", prominence="detail"),
    )
    flag_rules = (
        FlagRule("bulge", "bulging", "bulge", "above", 0.5, urgent=True),
        FlagRule("graded", "severe grade", "grade", "category", None, categories=("severe",)),
    )

    modality: str = "fundus"
    quantity: str = "redness"
    cause: str | None = None
    bulge: float = 0
    grade: str | None = None

    def analyse(self, photo):
        if self.cause:
            raise Ungradable("Refused.", cause=self.cause, subject=self.modality, measurements={"bulge": self.bulge})
        categories = {"grade": self.grade} if self.grade else {}
        return Finding(self.modality, [Measurement(self.quantity, 0.4)], categories=categories)


@hookimpl
def ocupipe_plugins():
    return [Constant]
