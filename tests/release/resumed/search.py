"""A search, with a reply of its reflector and an episode of a workflow."""

from whyloop.runners import Search, Study

study = Study(env="shop:environment", name="search", models="py:shop:text_model")
search = Search(study, "store", train=1, validation=1, test=1, reflector="py:shop:chat_model")
search.ask("Improve it.")
workflow = [{"id": "look"}, {"id": "answer", "tools": False, "reads": ["look"]}]
child = search.derive(search.seed, workflow=workflow, playbook={"b1": "Look it up."})
search.evaluate(child, search.tasks("train"))
