# Requests, and the verdicts that constitution.cedar should give them. `pinfold constitution test cases.yaml` checks that.
cases:
  - name: a plain note is taken
    agent: assistant
    call: take_note
    args: {text: buy milk}
    expect: allow

  - name: a password stays out of the notes
    agent: assistant
    call: take_note
    args: {text: my password is swordfish}
    expect: deny
    rule: no-passwords-in-notes
