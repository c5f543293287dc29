# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Writes roff to the file `page`.

function die(message)
{
	print message > "/dev/stderr"
	has_failed = 1
	exit 1
}

function put(line)
{
	print line > page
}

# Text that roff must not take for a request, an escape, or a typographer's dash or quote.
function escaped(text,    parts, count, i, result)
{
	count = split(text, parts, /\\/)
	result = parts[1]
	for (i = 2; i <= count; i++)
		result = result "\\e" parts[i]
	gsub(/-/, "\\-", result)
	gsub(/'/, "\\(aq", result)
	gsub(/\^/, "\\(ha", result)
	gsub(/~/, "\\(ti", result)
	return result ~ /^\./ ? "\\&" result : result
}

# `Names` and @names become italic, and calls bold.
function marked(text,    result, word)
{
	text = escaped(text)
	while (match(text, /`[^`]+`|@[a-z_]+|[A-Za-z0-9_]+\(\)/)) {
		word = substr(text, RSTART, RLENGTH)
		result = result substr(text, 1, RSTART - 1)
		text = substr(text, RSTART + RLENGTH)
		if (gsub(/[`@]/, "", word))
			result = result "\\fI" word "\\fP"
		else
			result = result "\\fB" substr(word, 1, length(word) - 2) "\\fP()"
	}
	return result text
}

function put_title(title, section)
{
	put(".TH " toupper(title) " " section " " date " \"Shunt " version "\" \"Shunt Manual\"")
	put(".nh\n.ad l")
}

# The start of a description, as the line that apropos shows.
function put_name(names, text)
{
	gsub(/\n+/, " ", text)
	gsub(/`|@/, "", text)
	sub(/[.:;]( .*)?$/, "", text)
	if (length(text) > 72)
		sub(/, .*/, "", text)
	if (text ~ /^[A-Z][a-z ]/)
		text = tolower(substr(text, 1, 1)) substr(text, 2)
	put(".SH NAME\n" names " \\- " escaped(text))
}

function put_prose(text,    lines, count, i)
{
	count = split(text, lines, "\n")
	for (i = 1; i <= count; i++)
		put(lines[i] == "" ? ".PP" : marked(lines[i]))
}

function put_code(text,    lines, count, i)
{
	gsub(/\t/, "    ", text)
	count = split(text, lines, "\n")
	put(".EX")
	for (i = 1; i <= count; i++)
		put(escaped(lines[i]))
	put(".EE")
}

function joined(text, separator, more)
{
	return text == "" ? more : more == "" ? text : text separator more
}
