"""Random shell scripts whose programs are the recorders `p0` to `p5` and `touch`."""

import shlex

PROGRAMS = [f"p{number}" for number in range(6)]

# P is a recorder, W a word, C a command, S a script, and Q a script in quotes.
WORDS = r"""
a ¦ 'b c' ¦ "d e" ¦ f\ g ¦ -x ¦ $v ¦ "$v" ¦ ${v}h ¦ "$w" ¦ $1 ¦ ~ ¦ ~/i ¦ {j,k} ¦ l{1..3} ¦ {}
m#n ¦ $'o\tp' ¦ $'\x41\'' ¦ $"q" ¦ '' ¦ "\$r\"" ¦ '$(P)' ¦ \`P\` ¦ $ ¦ a=~/b ¦ {,} ¦ é ¦ "'"
$((1+2)) ¦ $((v)) ¦ $(S) ¦ "$(S)" ¦ `P` ¦ "`P a`" ¦ `P \`P\`` ¦ <(C) ¦ ${u:-W} ¦ "${u:-W}"
"${u:-`P`}" ¦ ${v/a/`P`} ¦ ${u:=W} ¦ ${v#W} ¦ ${v:0:1} ¦ ${#v} ¦ ${a[v]} ¦ $(( $(P) + 1 ))
$( (C) ) ¦ WW ¦ ${!v} ¦ ${v@P}
"""
COMMANDS = r"""
P ¦ P W ¦ P W ¦ P W W ¦ P W W ¦ P W W W ¦ touch t ¦ touch t ¦ P W > o ¦ > o P W ¦ P 2>&1 W
P <<< W ¦ v=W ¦ v=a ¦ v=b ¦ w=$v ¦ v+=W ¦ v=W P $v ¦ export v=W ¦ unset v ¦ read v <<< c
a=(W W) ¦ local v=d ¦ v='a[$(P)]' ¦ v='$(P)' ¦ printf -v v e ¦ ((v++)) ¦ [[ W == W ]]
[[ v -eq 1 ]] ¦ [ -n "$v" ] ¦ let v=1 ¦ cd d ¦ cd .. ¦ cd absent ¦ cd /tmp ¦ pushd d ¦ popd
command cd d ¦ false ¦ true ¦ ! P ¦ readonly v ¦ 'P' W ¦ \P ¦ {P,a} ¦ $v ¦ timeout 5 P W
env A=1 P W ¦ env -C d touch t ¦ nice -n 1 P ¦ command P W ¦ time P ¦ time { S; } ¦ (exec P W)
echo a | xargs P W ¦ echo a | xargs -I@ P @ ¦ env -S 'P a' ¦ find . -maxdepth 0 -exec P {} \;
bash -c Q ¦ sh -c 'P a; P' ¦ eval Q ¦ trap Q EXIT ¦ echo P | bash ¦ ( S ) ¦ { S; } ¦ { S; } > o
if C; then S; fi ¦ if C; then C; elif C; then C; else C; fi ¦ for v in a b; do S; done
for i in 1 2; do C; break; C; done ¦ for ((i=0;i<2;i++)); do S; done ¦ until true; do S; done
case W in a|b) C;; (c) C;& *) S;; esac ¦ f() { S; }; C; f ¦ function g { C; }
"""
MULTILINE = [
    "{ P <<E\n$(P) `P` \\$(P) '$(P)'\nE\n}",
    "{ P <<'E' | P\n$(P)\nP\nE\n}",
    "{ P <<-E; P <<F\n\t`P`\n\tE\nP\nF\n}",
    "P \"$(cat <<'E'\nit's ) `P`\nE\n)\"",
    "P a\\\nb \\\n W",
    "{ P\n\\\nP; }",
    "{ P # ; P \\\nP; }",
]
SCRIPTS = ["C", "C", "C; C", "C && C", "C || C", "C | C", "C\nC", "C & C", "C && C || C; C"]
NOISE = [*"'\"`\\$(){}[]<>|&;#\n\t\r !=*", "\\\n", "$(", "<<", "''"]


def _table(text):
    return [entry for line in text.strip().splitlines() for entry in line.split(" ¦ ")]


_FORMS = {"W": _table(WORDS), "C": _table(COMMANDS) + MULTILINE, "S": SCRIPTS}
_SMALLEST = {"W": ["a", '"$v"'], "C": ["P $v", "touch t", "v=z", "cd d"], "S": ["C"]}


def _fill(form, random, depth):
    text = ""
    for index, letter in enumerate(form):
        if letter == "P" and form[index - 1 : index] != "@":
            text += random.choice(PROGRAMS)
        elif letter == "Q":
            text += shlex.quote(_fill("S", random, depth - 1))
        elif (letter in _FORMS and form[index - 1 : index] != "-") or form[
            index - 2 : index + 1
        ] == ":-W":
            forms = _FORMS if depth > 0 else _SMALLEST
            text += _fill(random.choice(forms[letter]), random, depth - 1)
        else:
            text += letter
    return text


def generate(random):
    """Half of the scripts have a few characters added or dropped, to reach the odd corners."""
    script = _fill("S; S", random, random.randint(2, 4))
    for _ in range(random.choice([0, 0, 1, 2])):
        at = random.randrange(len(script))
        script = (
            script[:at]
            + random.choice(NOISE) * random.randint(0, 1)
            + script[at + random.randint(0, 1) :]
        )
    return script
