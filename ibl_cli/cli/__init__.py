"""The command line: parse the options, call an operation, and render its result.

Three conventions hold for the modules that declare commands:

- A command's docstring is its help text, and its parameter names are its option names.
- Whatever needs a numerical library is a `lazy` import, so that help and usage errors do not wait for it.
- typer evaluates a command's annotations, so they must not name a lazy import.
"""
