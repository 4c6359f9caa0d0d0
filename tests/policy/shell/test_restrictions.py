"""Deny and ask rules hold however a command, or the rule itself, is spelled."""

import random

import pytest

from tests.policy.shell.expecting import expect
from tests.support.policy import bash

pytestmark = pytest.mark.asyncio(loop_scope="module")

# A specifier, then the commands that it denies (-), asks about (?) and lets pass (+).
FLAGS = r"""
rm -rf:*
  - rm -fr x ¦ rm -r -f x ¦ rm x -Rf ¦ rm --recursive --force x ¦ rm -rfv x ¦ rm --rec --f x
  - sudo env A=1 /bin/rm -f x -r ¦ ls | xargs rm -fr ¦ bash -c 'rm -r x -f' ¦ f=-r; rm $f -f x
  - find . -exec rm -f -R {} + ¦ rm -{f,r} x ¦ rm -fr "$dir" ¦ rm -fr$more x
  + rm -r x ¦ rm -- -rf ¦ rm -r -- -f ¦ rm -f ./-r ¦ rmdir -rf x ¦ echo rm -fr ¦ git rm -rf x
rm --force --recursive:*
  - rm -rf x
  + rm -f x
git push --force:*
  - git push origin main -f ¦ git push -uf ¦ git -C a push origin --forc ¦ git push origin +main
  + git push --force-with-lease ¦ git push -o -f ¦ git push -of ¦ git add -f push ¦ git push -u a b
git push --force-with-lease:*
  - git push origin --force-with-lease=main:abc ¦ git push --force-w
  + git push --force ¦ git push -f
git push origin main:*
  - git push -f origin main ¦ git push origin -q main
  + git push origin topic
git reset --hard:*
  - git reset HEAD~1 --hard ¦ git reset -q --har
  + git reset --soft HEAD~1 ¦ git reset -- --hard
git clean -fd:*
  - git clean -df ¦ git clean -xdf ¦ git clean -d --force
  + git clean -f ¦ git clean -f -ed
git commit --no-verify:*
  - git commit -n ¦ git commit -anm x ¦ git commit -m x --no-veri
  + git commit -m -n ¦ git commit -mn ¦ git commit -am --no-verify ¦ git commit --message -n
  + git commit -uno ¦ git commit -m 'a -n b' ¦ git commit --no-edit ¦ git log -n 1
git branch -D:*
  - git branch --delete --force a ¦ git branch a -fd
  + git branch -d a
git gc --aggressive:*
  - git gc --quiet --aggr
git -c:*
  - git --no-pager -c a=b log
  + git switch -c a ¦ git grep -c a
git checkout --:*
  - git checkout -q -- a
  + git checkout main
chmod -R 777:*
  - chmod 777 -R a ¦ chmod --recursive 777 a ¦ chmod -vR 777 a
  + chmod 777 a ¦ chmod -R 755 777 ¦ chmod -r 777
curl -X POST:*
  - curl -XPOST u ¦ curl --request=POST u ¦ curl u -sX POST ¦ curl -H 'a: b' --request POST u
  + curl -X GET POST ¦ curl -d -XPOST u ¦ curl -X POSTS u
psql -c DROP:*
  - psql -h db --command='DROP TABLE a'
  + psql -c 'SELECT 1' DROP
kill -9:*
  - kill -KILL 1 ¦ kill -s KILL 1
  + kill -19 1 ¦ kill 9
tar -xf:*
  - tar xfz a.tgz ¦ tar --file=a --extract
  + tar -cf x
rm -rf /
  - rm -fr / ¦ rm / -r -f ¦ rm -rf --no-preserve-root / ¦ rm -rf a / ¦ rm -rf -- //
  + rm -rf /tmp/a ¦ rm -fr a/
rm -rf /*
  - rm -fr /* ¦ rm -r -f /tmp/a ¦ rm -fr a /etc
  + rm -fr a/b ¦ rm -r /tmp/a ¦ rm -rf *.o ¦ rm -rf build/*
rm -rf ~
  - rm -fr ~ ¦ rm -Rf "$HOME" ¦ rm -rf ~/
  + rm -fr ~/a
make docs
  - make docs
  + make docs -j4 ¦ make docs all
git push *--force*
  - git push -f ¦ git push origin main -uf
  + git push origin main
*rm -rf*
  - rm -fr a
rm -*r*
  - rm a -R
  + rm -f a
sudo rm -rf:*
  - sudo -u me rm -f -r a
  + rm -rf a ¦ sudo rm -r a
sudo -i:*
  + sudo rm -i a
python -c:*
  - python3 -Bc pass
  + python a.py -c conf ¦ python -m pytest -c conf ¦ python -mcProfile a.py
docker run --privileged:*
  - docker container run --shm-size 1g -it --privileged a
  + docker run a tool --privileged
tool -ab:*
  - tool x -b -a ¦ tool -cba
  + tool -a ¦ tool -bad-word
tool deploy --env prod:*
  - tool --env prod deploy ¦ tool deploy -v --env=prod
  + tool deploy --env test
tool -f
  - tool -vf
  + tool -f a
"""
SINGLE_DASH = r"""
find -delete:*
  - find . -name a -delete
  + find . -depth -ls -empty -type d ¦ find . -name -delete
terraform apply -auto-approve:*
  - terraform -chdir=a apply -input=false --auto-approve
  + terraform apply -out a -var approve-auto
go test -c:*
  - go test ./a -c
  + go test -race -cover ./...
java -jar:*
  - java -Xmx1g -jar a.jar
  + java -raj ¦ java -javaagent:a Main
"""
NAMES = r"""
pip install:*
  - pip3 install x ¦ pip3.12 -q install x ¦ python -m pip install x ¦ .venv/bin/pip3 install x
  - python3.12 -u -m pip install x ¦ python3 -Impip install x
  + pip3 list ¦ pipx install x ¦ python a.py -m pip install
pip3.12 install:*
  - pip install x ¦ pip3 install x
python3 -m pip install:*
  - pip install x ¦ python -m pip install x
  ? python3 -m $module install x
  + python3 -m pip list
python3:*
  - python a.py ¦ python3.12 a.py
python2:*
  + python a.py ¦ python3 a.py
python3.1:*
  + python3.12 a.py
npm install:*
  - npm i ¦ npm add x ¦ npm --prefix a isntall
  + npm init ¦ npm run i ¦ npm --silent run install
npm i -g:*
  - npm install x --global ¦ npm -g i x ¦ npm i --location=global x
  + npm install x
npm publish
  - npm --tag a publish
yarn publish:*
  - yarn workspace a publish
cargo publish:*
  - cargo +nightly publish
cargo +nightly:*
  + cargo build
docker rm:*
  - docker -H a container rm b
  + docker volume rm b
docker container:*
  - docker -H a container rm b
"""
VARIABLES = r"""
rm -rf:*
  ? rm $flags x ¦ rm -r $f x ¦ rm "$flags" x ¦ rm x "$flags" ¦ rm -r"$f" x ¦ rm -r? x ¦ rm *
  + rm "$file" ¦ rm -f "$file" ¦ rm -f -- $files ¦ rm -f *.o ¦ rm -f "$a/b" "c/$d" ¦ rm -f a/*
  + cd a && for f in *; do rm -f "$f"; done
  + find . -exec rm -f {} + ¦ find . -name a | xargs rm -f
  ? cat a | xargs rm -f ¦ find . -printf '-r a' | xargs rm -f ¦ find . | xargs rm -f <<< '-r a'
  ? find . | xargs -a list rm -f ¦ find . | xargs rm -f $ARGUMENTS
rm -rf /
  ? rm -fr "$dir" ¦ rm -rf a "$dir/" ¦ rm $flags / ¦ rm "$flags" /
  + rm -r "$dir" ¦ rm "$flags" a ¦ rm -fr "$dir/build"
rm -rf /*
  ? rm -fr "$dir/build" ¦ rm -fr a "$b"
  + rm -fr "build/$name"
git push --force:*
  ? git push origin main $flag ¦ git push origin main "$flag" ¦ git "$verb" -f ¦ git push --for$x
  + git push origin "$branch" ¦ git push -u origin $(git branch --show-current) ¦ git "$verb" a
git push -f
  ? git push $flag
  + git push origin $branch
git commit --no-verify:*
  ? git commit -m $message
  + git commit -m "$message" ¦ git commit --author="$a" -m x -- $files
curl -X POST:*
  ? curl -X "$method" u ¦ curl --request="$method" u ¦ curl $options u
  + curl "$url" ¦ curl -s -H "Key: $key" "$url" -o "$out"
kill -9:*
  + kill $! ¦ kill "$pid"
git push:*
  ? git $verb ¦ git $options push
  + git add $files ¦ git -C $repo status
"""
GLOBS = r"""
*~/.ssh*
  - cat ~/.ssh/id_rsa ¦ cat $HOME/.ssh/id_rsa ¦ ls ~/.ssh/*
  ? cat ~/.ss*/id_rsa ¦ cat ~/.s[s]h/a ¦ cat /home/*/.ssh/a ¦ cat ~/.*/id_rsa ¦ cat "$file"
  + ls *.py ¦ echo $! ¦ ls * ¦ ls ~/* ¦ wc src/*/*.py ¦ echo $((1 + 2)) ¦ ls .* ¦ diff <(ls) a
  + for f in *.py; do wc "$f"; done ¦ find . -exec wc {} + ¦ find . | xargs -I{} wc {}
*secret*
  ? cat sec* ¦ cat my_secre?.txt ¦ cat a/*cret
  + ls tests* ¦ ls *test* ¦ ls src/reader/*.py ¦ ls ?????? ¦ echo $?
cat *.env*
  ? cat .e* ¦ cat prod.en? ¦ cat .*
  + cat *.py ¦ cat * ¦ cat *.* ¦ ls .e*
git * push
  ? git -C a pus?
  + git add *.py ¦ git log -$((1 + 2))
*chmod 777*
  ? chmod $((700 + 77)) a
  + echo $!
"""
RULE_SPELLINGS = r"""
git:* push
  - git push ¦ git -C a push
  + git pull
npm run test:* --watch
  - npm run test:unit --watch ¦ npm run test a --watch
"rm -rf:*"
  - rm -rf a ¦ rm -fr a
'git push'
  - git push
`git push`:*
  - git push origin
“git push: *”
  - git push origin
`*`
  + ls
/bin/rm:*
  - rm a ¦ /usr/bin/rm a
/usr/local/bin/git  push   -f :*
  - git push origin --force
./deploy.sh --prod:*
  - ./deploy.sh -v --prod
./test:*
  + test -f a
* test *
  + test -f a
/usr/bin/curl:*|sh
  - curl -s a | sh
git  commit -m 'wip:*
  - git commit -m 'wip on a'
"""
VERDICTS = {"-": "deny", "?": "ask", "+": "allow"}


def cases(*tables):
    found = {}
    for number, table in enumerate(tables):
        for line in table.strip().splitlines():
            if not line.startswith(" "):
                rows = found[number, line] = []
            else:
                rows.append((VERDICTS[line[2]], line[4:].replace(" ¦ ", "\n")))
    return [pytest.param(rule, rows, id=rule) for (_, rule), rows in found.items()]


async def check(checker, specifier, rows):
    for verdict, commands in rows:
        await expect(checker, verdict, commands, allow=["Bash"], deny=[f"Bash({specifier})"])


@pytest.mark.parametrize(("specifier", "rows"), cases(FLAGS, SINGLE_DASH))
async def test_flags_are_read_as_the_program_reads_them(checker, specifier, rows):
    await check(checker, specifier, rows)


@pytest.mark.parametrize(("specifier", "rows"), cases(NAMES))
async def test_programs_and_subcommands_match_by_their_other_names(checker, specifier, rows):
    await check(checker, specifier, rows)


@pytest.mark.parametrize(("specifier", "rows"), cases(VARIABLES))
async def test_a_variable_asks_where_it_could_supply_what_is_missing(checker, specifier, rows):
    await check(checker, specifier, rows)


@pytest.mark.parametrize(("specifier", "rows"), cases(GLOBS))
async def test_a_glob_or_number_asks_only_where_it_spells_the_rule(checker, specifier, rows):
    await check(checker, specifier, rows)


@pytest.mark.parametrize(("specifier", "rows"), cases(RULE_SPELLINGS))
async def test_a_rule_keeps_its_denial_however_it_is_written(checker, specifier, rows):
    await check(checker, specifier, rows)


async def test_an_ask_rule_that_matches_does_not_blame_a_variable(checker):
    decision = await checker.decide(bash("git push $remote -f"), ask=["Bash(git push --force:*)"])
    assert "held for approval by" in decision.reason


async def test_an_allow_rule_gets_none_of_these_readings(checker):
    specifiers = ["git:* push", '"make all:*"', "/bin/touch:*", "pip install:*", "npm install:*"]
    commands = "git push\nmake all\ntouch a\npip3 install a\npython -m pip install a\nnpm i"
    await expect(checker, "ask", commands, allow=[f"Bash({each})" for each in specifiers])


# A command's words, the flags that a rule names with their synonyms, others, and its operands.
RESPELLED = [
    ("rm", ["-r -R --recursive --recur", "-f --force --fo"], ["-v --verbose"], ["a", "b"]),
    ("git clean", ["-f --force", "-d"], ["-x", "-q --quiet"], ["a"]),
    ("git push", ["-f --force"], ["-u --set-upstream", "-v"], ["origin", "main"]),
    ("git commit", ["-n --no-verify --no-ver", "-a --all"], ["-q", "-s --signoff"], []),
    ("chmod", ["-R --recursive", "-f --quiet --silent"], ["-v"], ["777", "a"]),
    ("tool", ["-a", "-b"], ["-c"], ["a"]),
]


def respell(generator, start, flags, operands):
    words = list(operands)
    for synonyms in flags:
        flag, at = generator.choice(synonyms.split()), generator.randint(0, len(words))
        after_bundle = at and words[at - 1][0] == "-" and words[at - 1][1] != "-"
        if after_bundle and len(flag) == 2 and generator.random() < 0.7:
            words[at - 1] += flag[1]
        else:
            words.insert(at, flag)
    return " ".join([start, *words])


@pytest.mark.parametrize(("start", "named", "others", "operands"), RESPELLED)
async def test_any_respelling_is_denied_and_none_is_newly_allowed(
    checker, start, named, others, operands
):
    generator = random.Random(start)
    for _ in range(3):
        prefix = respell(generator, start, named, [])
        rules = [f"Bash({prefix}:*)"]
        for _ in range(6):
            extra = generator.sample(others, generator.randint(0, len(others)))
            whole = respell(generator, start, named + extra, operands)
            lacking = respell(generator, start, named[1:] + extra, operands)
            await expect(checker, "deny", whole, allow=["Bash"], deny=rules)
            await expect(checker, "allow", lacking, allow=["Bash"], deny=rules)
            as_written = f"{whole} ".startswith(f"{prefix} ")
            await expect(checker, "allow" if as_written else "ask", whole, allow=rules)
