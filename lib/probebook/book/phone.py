"""The names under which a release's notebooks kept a second, narrow drawing of each figure."""

KEY, WANTED = "probebook/phone", "PROBEBOOK_PHONE_FIGURES"
