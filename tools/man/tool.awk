# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Turns the --help of the tool `name` into its man page. That is paragraphs of prose, and indented
# lists, which a heading such as "Examples:" may precede.

function open_section(title)
{
	section = title
	if (!(title in body)) {
		order[++nr_sections] = title
		body[title] = ""
	}
}

/^Usage:/ {
	sub(/^Usage: */, "")
	open_section("SYNOPSIS")
	if ($0 != "")
		body[section] = $0
	next
}

/^[A-Z][a-z]+:$/ {
	open_section(toupper(substr($0, 1, length($0) - 1)))
	next
}

/^$/ {
	section = ""
	next
}

/^ / {
	if (section == "")
		open_section("OPTIONS")
	body[section] = joined(body[section], "\n", substr($0, 3))
	next
}

{
	prose = joined(prose, section == "prose" ? "\n" : "\n\n", $0)
	section = "prose"
}

END {
	if (prose == "" || !("SYNOPSIS" in body) || !("EXAMPLES" in body))
		die(name " --help lacks a description, a usage or examples")
	put_title(name, 1)
	put_name(name, prose)
	put(".SH SYNOPSIS")
	put_code(body["SYNOPSIS"])
	put(".SH DESCRIPTION")
	put_prose(prose)
	for (i = 1; i <= nr_sections; i++) {
		if (order[i] == "SYNOPSIS")
			continue
		put(".SH " order[i])
		put_code(body[order[i]])
	}
	put(".SH EXIT STATUS\n0 on success, 1 on failure, and 2 for a mistake on the command line.")
	put(".SH SEE ALSO\n.BR shunt (7)")
}
