# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Turns public headers into a man page for each call, and shunt(7), below the folder `out`.
#
#   A header's first comment               is under NOTES in each of its pages
#   A comment with an empty line after it  starts a part; what follows its first sentence is a note
#   A comment with a call after it         describes that call, and those right below it
#   Macros                                 are shown with the type or call that comes next

function comment_text(raw,    lines, count, i, text)
{
	count = split(raw, lines, "\n")
	for (i = 1; i <= count; i++) {
		sub(/ *\*\/$/, "", lines[i])
		sub(/^(\/\*| \*) ?/, "", lines[i])
		text = text lines[i] "\n"
	}
	gsub(/^\n+|\n+$/, "", text)
	return text
}

function start_part(text)
{
	part++
	if (sub(/^[^.]*\.[ \n]/, "", text))
		note_of[part] = text
}

function add_type(text,    name)
{
	if (match(text, /\(\*[a-z0-9_]+\)\(/) && text ~ /^typedef/)
		name = substr(text, RSTART + 2, RLENGTH - 4)
	else if (match(text, /^(typedef )?(struct|enum) [A-Za-z0-9_]+ \{|[A-Za-z0-9_]+[(;]/))
		name = substr(text, RSTART, RLENGTH)
	gsub(/^typedef |(struct|enum) |[ {(;]/, "", name)
	type_text[name] = joined(macros, "\n\n", joined(comment, "\n", text))
	macros = ""
}

function add_call(text,    name)
{
	sub(/^(SHUNT_API|SHUNT_DEV_INLINE|MPIACX_INLINE|__printf\([0-9, ]*\)) /, "", text)
	gsub(/[ \t\n]+/, " ", text)
	sub(/\* /, "*", text)
	sub(/;?$/, ";", text)
	match(text, /[A-Za-z0-9_]+\(/)
	name = substr(text, RSTART, RLENGTH - 1)
	# Inner functions, which must be in a header.
	if (name ~ /^(shunt_dev_|mpiacx_p)/)
		return
	if (comment != "") {
		description_of[++nr_pages] = comment_text(comment)
		header_of[nr_pages] = nr_headers
		part_of[nr_pages] = part
		macros_of[nr_pages] = macros
		macros = ""
	} else if (!follows_call) {
		die(FILENAME ":" FNR ": " name "() has no comment to make its man page from")
	}
	names_of[nr_pages] = joined(names_of[nr_pages], ", ", name)
	prototypes_of[nr_pages] = joined(prototypes_of[nr_pages], "\n", text)
	page_of[name] = nr_pages
}

function end_declaration(    is_call)
{
	is_call = declaration ~ /^[^{]*\(/ && declaration !~ /^typedef/
	if (is_call)
		add_call(declaration)
	else if (declaration ~ /^typedef|\{/)
		add_type(declaration)
	follows_call = is_call
	comment = declaration = ""
}

FNR == 1 {
	include_of[++nr_headers] = FILENAME
	sub(/.*include\//, "", include_of[nr_headers])
	section_of[nr_headers] = FILENAME ~ /^kernel/ ? 9 : 3
	macros = ""
	part++
	next
}

in_body {
	in_body = $0 != "}"
	next
}

in_comment || /^\/\*/ {
	comment = joined(comment, "\n", $0)
	in_comment = $0 !~ /\*\/$/
	if (!in_comment && !(nr_headers in intro_of)) {
		intro_of[nr_headers] = comment_text(comment)
		comment = ""
	}
	next
}

declaration == "" && (in_macro || /^#define [A-Z0-9_]+[ (]/) {
	in_macro = /\\$/
	if ($2 !~ /^(SHUNT_API|MPIACX_INLINE)$/ && $3 !~ /^mpiacx_/)
		macros = joined(macros, "\n", joined(comment, "\n", $0))
	comment = ""
	next
}

declaration == "" && /^(#|extern "C"|}|$)/ {
	if ($0 == "" && comment != "")
		start_part(comment_text(comment))
	comment = ""
	follows_call = 0
	next
}

$0 == "{" {
	in_body = 1
	end_declaration()
	next
}

{
	declaration = joined(declaration, "\n", $0)
	if (declaration ~ /^[^\n]*\{\n?/ ? /^}/ : /;$/)
		end_declaration()
}

# One parameter follows another up to the margin.
function wrapped(prototype,    pieces, count, i, line, text)
{
	count = split(prototype, pieces, ", ")
	line = pieces[1]
	for (i = 2; i <= count; i++) {
		if (length(line) + length(pieces[i]) > 68) {
			text = text line ",\n"
			line = "        " pieces[i]
		} else {
			line = line ", " pieces[i]
		}
	}
	return text line
}

# The definitions of the types that `text` names, and of those that they name.
function types_in(text, seen,    words, count, i, found)
{
	count = split(text, words, /[^A-Za-z0-9_]+/)
	for (i = 1; i <= count; i++) {
		if (!(words[i] in type_text) || words[i] == "" || words[i] in seen)
			continue
		seen[words[i]] = 1
		found = joined(found, "\n\n", type_text[words[i]])
		found = joined(found, "\n\n", types_in(type_text[words[i]], seen))
	}
	return found
}

function references(number,    names, count, i, text)
{
	count = split(names_of[number], names, ", ")
	for (i = 1; i <= count; i++)
		text = joined(text, ",\n", ".BR " names[i] " (" section_of[header_of[number]] ")")
	return text
}

function put_related(number,    words, count, i, related, text)
{
	count = split(description_of[number], words, /[^A-Za-z0-9_]+/)
	for (i = 1; i <= count; i++)
		if (words[i] in page_of)
			related[page_of[words[i]]] = 1
	for (i = 1; i <= nr_pages; i++)
		if (i != number && (i in related || part_of[i] == part_of[number]))
			text = joined(text, ",\n", references(i))
	put(".SH SEE ALSO\n" joined(text, ",\n", ".BR shunt (7)"))
}

function write_page(number,    header, section, names, count, i, prototypes, synopsis, seen, types)
{
	header = header_of[number]
	section = section_of[header]
	count = split(names_of[number], names, ", ")
	split(prototypes_of[number], prototypes, "\n")
	synopsis = "#include <" include_of[header] ">\n"
	for (i = 1; i <= count; i++) {
		synopsis = synopsis "\n" wrapped(prototypes[i])
		page = out "/man" section "/" names[i] "." section
		if (i > 1) {
			put(".so man" section "/" names[1] "." section)
			close(page)
		}
	}

	page = out "/man" section "/" names[1] "." section
	put_title(names[1], section)
	put_name(names_of[number], description_of[number])
	put(".SH SYNOPSIS")
	put_code(synopsis)
	put(".SH DESCRIPTION")
	put_prose(joined(description_of[number], "\n\n", note_of[part_of[number]]))
	types = joined(macros_of[number], "\n\n", types_in(prototypes_of[number], seen))
	if (types != "") {
		put(".SH DEFINITIONS")
		put_code(types)
	}
	if (include_of[header] ~ /^shunt\/.*\.h$/ && names[1] ~ /^shunt_/ && section == 3 &&
	    prototypes[1] ~ /^int /) {
		put(".SH RETURN VALUE")
		put_prose("A failure gives a negative errno, and shunt_last_error() tells its cause.")
	}
	put(".SH NOTES")
	put_prose(intro_of[header])
	put_related(number)
	close(page)
}

function write_overview(    header, i, count, names, text)
{
	page = out "/man7/shunt.7"
	put_title("shunt", 7)
	put_name("shunt", "Messages and one-sided transfers on host and GPU memory.")
	put(".SH DESCRIPTION")
	put_prose("These are Shunt's headers, and the calls that each declares. The guides and the\n" \
		  "settings are in `share/doc/shunt`, below the prefix of its installation, or\n" \
		  "from Debian's packages in `/usr/share/doc/libshunt-dev`.")
	for (header = 1; header <= nr_headers; header++) {
		put(".SS <" escaped(include_of[header]) ">")
		put_prose(intro_of[header])
		text = ""
		for (i = 1; i <= nr_pages; i++)
			if (header_of[i] == header)
				text = joined(text, ",\n", references(i))
		if (text != "")
			put(".PP\n" text)
	}
	put(".SH SEE ALSO")
	count = split(tools, names, " ")
	for (i = 1; i <= count; i++)
		put(".BR shunt_" names[i] " (1)" (i < count ? "," : ""))
}

END {
	if (has_failed)
		exit 1
	for (number = 1; number <= nr_pages; number++)
		write_page(number)
	write_overview()
}
