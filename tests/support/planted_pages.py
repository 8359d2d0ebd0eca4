"""Pages that copy a benchmark example, in the layouts of quiz and homework sites."""

import html
import string

INTRODUCTION = "Lorem ipsum dolor sit amet, consectetur adipiscing elit, sed do eiusmod tempor. " * 6
CONCLUSION = " Duis aute irure dolor in reprehenderit in voluptate velit esse cillum dolore." * 6


def list_prompt_fields(example):
    return example.fields if example.question is None else example.fields[: example.question + 1]


def list_options(example):
    return sorted(example.answers[:1] + example.wrong_options)


def format_lettered_options(example):
    options = zip(string.ascii_uppercase, list_options(example), strict=False)
    lines = [*list_prompt_fields(example), *(f"{letter}. {option}" for letter, option in options)]
    return "\n".join([*lines, "Answer: B"])


def format_labelled_fields(example):
    return "\nShow solution\n".join(example.fields)


def format_escaped_bullets(example):
    return html.escape("\n• Option: ".join([*list_prompt_fields(example), *list_options(example)]))


def format_mojibake(example):
    return "\nQ: ".join(example.fields).replace("'", "’").encode().decode("latin-1")


LAYOUTS = [format_lettered_options, format_labelled_fields, format_escaped_bullets, format_mojibake]


def make_page(copy):
    return f"{INTRODUCTION}\n{copy}\n{CONCLUSION}"
