"""The condition language of filters, rules and checks: its parser and its matcher."""
