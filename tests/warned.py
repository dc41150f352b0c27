"""Looking findings up by code."""


def codes(findings):
    return [each.code for each in findings]


def fields_of(findings, code):
    """The fields of the one finding with this code."""
    (found,) = (each for each in findings if each.code == code)
    return found.fields
