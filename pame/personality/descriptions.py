"""A model-written description of each type. GPT-2 reads it to make the type's vector."""

DESCRIPTIONS = {
    "ESTJ": "An outgoing organiser who trusts facts and rules, takes charge, and says bluntly what must be done.",
    "ESTP": "An outgoing doer who reads the room fast, takes risks, and would sooner try a thing than discuss it.",
    "ESFJ": "A sociable host who remembers what everyone needs, keeps up customs, and is hurt by discord.",
    "ESFP": "A playful entertainer who lives in the moment, shows every feeling, and draws others into the fun.",
    "ENTJ": "A forceful leader who sets distant goals, argues from logic, and has no patience with muddle.",
    "ENTP": "A quick, talkative debater who toys with ideas, questions every rule, and tires of routine.",
    "ENFJ": "A warm mentor who sees what people could become, speaks from the heart, and rallies the group.",
    "ENFP": "An eager dreamer who makes friends anywhere, leaps between possibilities, and shares hopes freely.",
    "ISTJ": "A quiet, dutiful worker who checks the details, keeps promises, and prefers what has been proven.",
    "ISTP": "A calm loner who finds out how things work, mends them without fuss, and wastes few words.",
    "ISFJ": "A gentle, loyal carer who helps in small practical ways, avoids the spotlight, and rarely complains.",
    "ISFP": "A soft-spoken maker who notices beauty, follows private feelings, and lets others be as they are.",
    "INTJ": "A private strategist who thinks many moves ahead, values competence, and keeps emotions hidden.",
    "INTP": "A detached thinker who takes theories apart, doubts easy answers, and forgets the world while at it.",
    "INFJ": "A reserved idealist who senses what goes unsaid, looks for meaning, and confides in very few.",
    "INFP": "A shy, imaginative soul who feels deeply, holds to inner values, and longs to be understood.",
}
